package machine

import (
	"cmp"

	"github.com/copilotd/copilotd/bridge/internal/callback"
	"github.com/copilotd/copilotd/bridge/rules"
	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
)

// RuleFailed reports a permission rule that could not be evaluated, and so has denied.
type RuleFailed struct {
	Rule string
	Err  error
}

func (RuleFailed) effect() {}

// ruling is what a session keeps for its tenant's permission rules. Without any, it stays as it was loaded.
type ruling struct {
	calls  callback.Calls
	grants callback.Grants
	// unmatched are the hooks that have come before the events that start their calls.
	unmatched []*vetting
	// clearedIn is the directory whose saved approvals the runtime has dropped, in this stay.
	clearedIn string
}

// judge applies the rules to a request that is about to be raised.
func (m *Machine) judge(d *callback.Decoded) {
	if m.plan.Rules() != nil && d.Callback.GetPermission() != nil {
		m.report(d.Judge(m.plan, m.callOf(d.Callback), m.grants))
	}
}

func (m *Machine) callOf(c *v1.Callback) *callback.Call {
	call := m.calls.Find(c.GetAgentId(), cmp.Or(c.GetPermission().GetToolCallId(), c.GetTool().GetToolCallId()))
	call.Common.Session, call.Common.Cwd = m.key.ID, cmp.Or(call.Common.Cwd, m.info.GetContext().GetCwd())
	return call
}

func (m *Machine) report(verdict rules.Verdict) {
	if verdict.Failure != nil {
		m.emit(RuleFailed{Rule: verdict.Rule, Err: verdict.Failure})
	}
}

// rejudge applies today's rules to a stored request that is pending or approved, and reports whether they overrule it.
// An approved one is then closed a second time, so that the journal says why nothing ran.
func (m *Machine) rejudge(r *request) bool {
	if m.plan.Rules() == nil || r.Closed != nil && !callback.Approves(r.Answer) {
		return false
	}
	answer, verdict := callback.Overrule(m.plan, r.public(), m.callOf(r.public()), r.Closed)
	if m.report(verdict); answer != nil {
		r.rule = verdict.Rule
		m.answer(r, v1.CallbackOutcome_CALLBACK_OUTCOME_RULE, answer, nil)
	}
	return answer != nil
}

// rejudgeRecovered is rejudge for a permission request that the runtime has taken up again. A built-in tool whose approval
// was delivered may have run, and the model is told that instead.
func (m *Machine) rejudgeRecovered(r *request) bool {
	prompt := r.public().GetPermission()
	return prompt != nil && !r.unsaved && (!r.Delivered || prompt.GetRequest().GetCustomTool() != nil) && m.rejudge(r)
}

// rejudgeTools stops stored tool calls that no client has had. It cannot wait for the load, which a lease does not.
func (m *Machine) rejudgeTools() {
	for _, r := range m.pending {
		if r.public().GetTool() != nil && r.Client == "" && r.survives() {
			m.rejudge(r)
		}
	}
}

// keepGrants takes from an answer what callback.Once keeps from the runtime.
func (m *Machine) keepGrants(r *request) {
	if m.plan.Rules() == nil {
		return
	}
	if grants, changed := m.grants.With(r.public().GetPermission(), r.Answer.GetPermission()); changed {
		m.setGrants(grants)
	}
}

func (m *Machine) setGrants(grants callback.Grants) {
	if len(grants)+len(m.grants) > 0 {
		m.grants, m.out.Batch.Grants = grants, &v1.StringList{Values: grants}
	}
}
