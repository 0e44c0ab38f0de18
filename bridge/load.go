package bridge

import (
	"maps"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/copilotd/copilotd/bridge/fault"
	"github.com/copilotd/copilotd/bridge/internal/callback"
	"github.com/copilotd/copilotd/bridge/internal/event"
	"github.com/copilotd/copilotd/bridge/internal/journal"
	"github.com/copilotd/copilotd/bridge/internal/machine"
	"github.com/copilotd/copilotd/bridge/internal/plan"
	"github.com/copilotd/copilotd/bridge/internal/statedir"
	"github.com/copilotd/copilotd/bridge/runtime"
)

func (l *link) dir() statedir.Dir { return statedir.Of(l.session.tenant.home, l.session.key.ID) }

// load puts the session into the runtime. Every error is a fault.
func (l *link) load(load machine.Load, params plan.Params) (*machine.Snapshot, error) {
	if load.Create && l.dir().HasLog() {
		return nil, fault.SessionExists.New("the runtime's home already holds a history for session %q", l.session.key.ID)
	}
	snapshot := &machine.Snapshot{}
	resumed, err := l.resume(load, params, snapshot)
	if err == nil && !resumed {
		err = l.call("session.create", params, nil)
	}
	if err == nil {
		err = l.call("session.options.update", load.Plan.Options(), nil)
	}
	if err == nil && !load.Create && (load.Reconcile || !resumed || snapshot.Repaired) {
		err = l.inspect(snapshot)
	}
	switch {
	case err == nil:
		return snapshot, nil
	case fault.StoreUnavailable.Is(err):
		return nil, err
	default:
		return nil, fault.RuntimeError.Wrap(err, "the runtime could not load the session: %s", runtime.Explain(err))
	}
}

// resume reports false if the runtime has no history to resume, as for a session that has had no prompt yet.
func (l *link) resume(load machine.Load, params plan.Params, snapshot *machine.Snapshot) (bool, error) {
	// Asked for an id that it lacks, the runtime would resume any session whose id begins with it.
	if !l.dir().HasLog() {
		return false, nil
	}
	if load.Reconcile {
		if err := l.dir().Mend(); err != nil {
			return false, storeError(err)
		}
	}
	params = maps.Clone(params)
	params["continuePendingWork"] = load.Continue
	var result struct {
		Recovery jsontext.Value `json:"transcriptRecovery"`
	}
	err := l.call("session.resume", params, &result)
	if runtime.IsSessionNotFound(err) {
		return false, nil
	}
	snapshot.Repaired = result.Recovery.Kind() == '{'
	return err == nil, err
}

// bookends are no part of the conversation, and are left out of the comparison. The runtime keeps no log of a stay in
// which nothing else happened, so the next load would otherwise seem to have lost them.
var bookends = []string{"session.start", "session.resume", "session.shutdown"}

// inspect reads what recovery compares. The journal stands still meanwhile: the machine holds back events while loading.
func (l *link) inspect(snapshot *machine.Snapshot) (err error) {
	t := l.session.tenant
	if snapshot.Journal, err = t.store.Events(t.alive, l.session.key, bookends...); err != nil {
		return storeError(err)
	}
	if snapshot.History, err = l.history(); err != nil {
		return err
	}
	snapshot.Pending, err = l.pending()
	return err
}

func (l *link) history() ([]*event.Event, error) {
	var result struct {
		Events []jsontext.Value `json:"events"`
	}
	if err := l.call("session.getMessages", plan.Params{}, &result); err != nil {
		return nil, err
	}
	skip := func(eventType string) bool { return journal.Noise(eventType) || slices.Contains(bookends, eventType) }
	var history []*event.Event
	for _, raw := range result.Events {
		if e, _ := event.Parse(raw, skip); e != nil && e.ID != "" && !e.Ephemeral {
			e.Redact(l.secrets)
			history = append(history, e)
		}
	}
	return history, nil
}

func (l *link) pending() (map[string]bool, error) {
	ids := map[string]bool{}
	for _, kind := range callback.Kinds {
		var result struct {
			Items []struct {
				RequestID string `json:"requestId"`
			} `json:"items"`
		}
		if err := l.call(kind.PendingBy, plan.Params{}, &result); err != nil {
			return nil, err
		}
		for _, item := range result.Items {
			ids[item.RequestID] = true
		}
	}
	return ids, nil
}

// cleanUp removes what a failed create has left on disk. A history is never its own: it has sent no prompt.
func (l *link) cleanUp(load machine.Load) {
	if load.Create && !l.dir().HasLog() {
		if err := l.dir().Remove(); err != nil {
			l.session.log.Warn("cannot remove the files of a session that was not created", "error", err)
		}
	}
}
