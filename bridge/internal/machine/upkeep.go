package machine

import (
	"github.com/copilotd/copilotd/bridge/fault"
	"github.com/copilotd/copilotd/bridge/internal/event"
	"github.com/copilotd/copilotd/bridge/internal/kept"
	"github.com/copilotd/copilotd/bridge/internal/plan"
	"github.com/copilotd/copilotd/bridge/store"
	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
)

// upkeep is what keeps the store true while clients call the runtime's own methods.
type upkeep struct {
	kept kept.List
	// forked says that the new session already has a history, which the runtime copied.
	forked bool
	// held keeps turns in the queue, and the session loaded.
	held bool
	// removing says that the holder may be removing events, and diverged that one did and left the journal as it was.
	removing, diverged bool
}

// Kept returns the calls that every load makes again.
func (m *Machine) Kept() kept.List { return m.kept }

// Restore gives a machine from Open the calls that the store has.
func (m *Machine) Restore(calls kept.List) { m.kept = calls }

// Inherit makes a machine from Create that of a fork.
func (m *Machine) Inherit(calls kept.List) { m.kept, m.forked = calls, true }

// Keep replaces the calls. Like Replan it belongs in an errand's Done, so that no load comes between a change and its record.
func (m *Machine) Keep(calls kept.List) { m.kept, m.out.Batch.Kept = calls, calls.Encode() }

// Replan replaces the plan with one that the runtime is already following.
func (m *Machine) Replan(p *plan.Plan) { m.plan, m.out.Batch.Config = p, p.Config }

// ForgetApprovals drops those that the daemon remembers in the runtime's place, for a tenant with rules.
func (m *Machine) ForgetApprovals() { m.setGrants(nil) }

func (m *Machine) dropOutdated(e *event.Event) {
	if key := m.kept.Outdates(e); key != "" {
		m.Keep(m.kept.Without(key))
	}
}

// Hold keeps turns from starting until Release. If the holder may remove events, the journal counts as wrong until
// Supersede or the next load has put it right.
func (m *Machine) Hold(removes bool) error {
	if m.HasTurns() || m.background || len(m.pending) > 0 {
		return fault.SessionBusy.New("the history can be copied or changed only between turns: wait for them, or abort them")
	}
	m.held, m.removing = true, removes
	return nil
}

// Release ends a hold. A journal that is still wrong is left to a load.
func (m *Machine) Release() {
	if m.held = false; m.removing {
		m.removing, m.diverged = false, true
		m.Evict()
	}
}

// Supersede marks the entries whose events the runtime has removed during a hold.
func (m *Machine) Supersede(sequences []uint64) {
	if m.removing = false; len(sequences) == 0 {
		return
	}
	m.out.Batch.Superseded = append(m.out.Batch.Superseded, sequences...)
	m.editHeader().Updated = m.now
	m.appendMessage(store.KindRecovery, "",
		&v1.Recovery{Cause: v1.RecoveryCause_RECOVERY_CAUSE_HISTORY_REWRITTEN, SupersededSequences: sequences})
}
