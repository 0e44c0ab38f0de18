package e2e_test

import (
	"cmp"
	"fmt"
	"strings"
	"testing"

	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
	"github.com/copilotd/copilotd/tests/harness"
)

const (
	approveAll = `permission_policy: PERMISSION_POLICY_APPROVE_ALL `
	preToolUse = `hooks: HOOK_TYPE_PRE_TOOL_USE `
	noteTool   = `tools {name: "note"} `

	approveOnce = `permission {approve_once {}}`
	ruleMessage = "The house rules forbid it."
)

// wordRules go by a word in what would be done. They are listed with the weakest first, and "denied" matches them all.
const wordRules = `
      - name: allow-word
        when: '[command, path, url, args.?text.orValue("")].exists(s, s.matches("allowed|asked|denied"))'
        then: allow
      - name: ask-word
        when: '[command, path, url, args.?text.orValue(""), args.?query.orValue("")].exists(s, s.matches("asked|denied"))'
        then: ask
      - name: deny-word
        when: '[command, path, url, args.?text.orValue(""), args.?query.orValue("")].exists(s, s.contains("denied"))'
        then: deny
        message: ` + ruleMessage

func withRules(list string) string { return "tenants:\n  default:\n    rules:" + list + "\n" }

// newRuleRig does not start the daemon.
func newRuleRig(t *testing.T, list string, flags ...string) *configRig {
	t.Helper()
	r := newConfigRig(t, append(flags, "--host-access")...)
	r.Configure(withRules(list))
	return r
}

func (r *configRig) restartWithRules(list string) {
	r.t.Helper()
	r.Stop()
	r.Configure(withRules(list))
	r.Start()
}

// ruled is a session, and the answers that its client gives.
type ruled struct {
	t      *testing.T
	id     string
	daemon *harness.Daemon
	// permission and hook are answers in protobuf's text format. The default approves once, and changes nothing.
	permission, hook string
}

// ruled creates a session that is named after the test.
func (r *configRig) ruled(t *testing.T, config string) *ruled {
	t.Helper()
	id := strings.NewReplacer("/", "_", ",", "", "'", "", "#", "").Replace(t.Name())
	s := &ruled{t: t, id: id, daemon: r.For(t)}
	s.daemon.Create(id, fromText(t, &v1.SessionConfig{}, "%s", config))
	return s
}

// ruling is how a turn went.
type ruling struct {
	turn *v1.Turn
	// asked are the permissions that reached the client, and rules those that the journal says decided any other.
	asked []*v1.PermissionPrompt
	rules []string
}

func (s *ruled) run(prompt string) (got ruling) {
	s.t.Helper()
	stream := s.daemon.Attach(harness.Open(s.id, handleAll))
	defer stream.Cut()
	got.turn, _ = drive(stream, stream.Prompt(prompt), func(c *v1.Callback) *v1.RespondRequest {
		switch {
		case c.GetTool() != nil:
			return harness.ToolText(c, "ran "+c.GetTool().GetArgumentsJson())
		case c.GetHook() != nil:
			return answerText(s.t, c, cmp.Or(s.hook, "hook {}"))
		case c.GetPlanExit() != nil:
			return answerText(s.t, c, `plan_exit {approved: true selected_action: EXIT_PLAN_MODE_ACTION_AUTOPILOT}`)
		}
		got.asked = append(got.asked, c.GetPermission())
		return answerText(s.t, c, cmp.Or(s.permission, approveOnce))
	})
	got.rules = decidingRules(s.daemon, got.turn)
	return got
}

func decidingRules(d *harness.Daemon, turn *v1.Turn) (names []string) {
	for _, entry := range d.Entries(turn.GetSessionId(), nil) {
		closed := entry.GetCallbackClosed()
		if entry.GetTurnId() == turn.GetTurnId() && closed.GetOutcome() == v1.CallbackOutcome_CALLBACK_OUTCOME_RULE {
			names = append(names, closed.GetRule())
		}
	}
	return names
}

// want runs a turn, and checks who decided and what the model read, as wantText does. Who is "nobody", "client", a
// rule's name, or "client for" a rule's name.
func (s *ruled) want(prompt, who string, read ...string) {
	s.t.Helper()
	got, deciders := s.run(prompt), map[string]bool{}
	for _, prompt := range got.asked {
		deciders[strings.TrimSuffix("client for "+prompt.GetRule(), " for ")] = true
	}
	for _, rule := range got.rules {
		deciders[rule] = true
	}
	if len(deciders) == 0 {
		deciders["nobody"] = true
	}
	if !deciders[who] || len(deciders) > 1 {
		s.t.Errorf("%s was decided by %v, want %s", prompt, deciders, who)
	}
	wantText(s.t, "after "+prompt+" the answer", harness.Completed(s.t, got.turn).GetText(), read...)
}

func callShell(command string) string {
	return fmt.Sprintf(`call bash {"command":%q,"description":"A test."}`, command)
}

func callNote(text string) string { return fmt.Sprintf(`call note {"text":%q}`, text) }

func callView(path string) string { return fmt.Sprintf(`call view {"path":%q}`, path) }

func callCreate(path string) string {
	return fmt.Sprintf(`call create {"path":%q,"file_text":"x"}`, path)
}

func grantFor(approval string) string {
	return `permission {approve_for_session {approval {` + approval + `}}}`
}
