package e2e_test

import (
	"fmt"
	"slices"
	"testing"

	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
	"github.com/copilotd/copilotd/tests/harness"
)

func (p *puppet) awaitUnload(sessionID string) {
	p.t.Helper()
	harness.Eventually(p.t, "session "+sessionID+" to be unloaded", func() bool { return !p.loaded(sessionID) })
}

// seated returns how many sessions each runtime process holds, fewest first.
func (p *puppet) seated() (sessions []uint32) {
	p.t.Helper()
	for _, process := range p.Status().GetRuntimeProcesses() {
		sessions = append(sessions, process.GetSessions())
	}
	slices.Sort(sessions)
	return sessions
}

func (p *puppet) awaitSeated(want ...uint32) {
	p.t.Helper()
	harness.Eventually(p.t, fmt.Sprint("runtime processes with these sessions: ", want), func() bool { return slices.Equal(p.seated(), want) })
}

func TestIdleSessionIsUnloadedAndComesBackWhole(t *testing.T) {
	t.Parallel()
	p := startPuppet(t, "--idle-timeout", "100ms")
	waiting := p.begin("waiting", "call charge")
	call := p.pending("waiting", 1)[0]
	config := puppetTools()
	config.AvailableTools = &v1.StringList{Values: []string{"charge", "deploy"}}
	p.Create("s", config)
	s := p.Attach(harness.Open("s", handleAll))

	// The first unload comes before the session has had a prompt.
	for round := range 3 {
		p.awaitUnload("s")
		p.awaitSeated(1)
		turn := s.Prompt("call deploy")
		s.Respond(harness.Approve(s.Callback(permissionKind)))
		s.Respond(harness.ToolText(s.Callback(toolKind), fmt.Sprint("shipped ", round)))
		if ended := harness.Completed(t, s.Await(turn)); ended.GetText() != fmt.Sprint("shipped ", round) || ended.GetRecoveries() != 0 {
			t.Errorf("the turn is %v", ended)
		}
	}
	for _, request := range p.asked("call deploy") {
		if offered := slices.Sorted(slices.Values(request.Tools)); !slices.Equal(offered, config.GetAvailableTools().GetValues()) {
			t.Errorf("request %d offers the tools %q", request.Seq, offered)
		}
	}
	p.awaitUnload("s")
	p.Entries("s", nil)
	p.Attach(harness.Open("s", handleAll))
	if p.loaded("s") || !p.loaded("waiting") {
		t.Errorf("loaded: %t for a session that was only read, %t for one that waits for a tool", p.loaded("s"), p.loaded("waiting"))
	}
	p.remembers("s", "call deploy", "call deploy", "call deploy")
	for _, entry := range p.Entries("s", nil) {
		if entry.GetRecovery() != nil || entry.GetSuperseded() {
			t.Errorf("an unload between turns left %v", entry)
		}
	}
	p.respond(harness.ToolText(call, "paid")).Must(t)
	p.completes(waiting, "paid")
}

func TestTurnsThatRaceAnUnloadAllComplete(t *testing.T) {
	t.Parallel()
	p := startPuppet(t, "--idle-timeout", "1ms")
	p.Create("s", nil)
	var prompts []string
	for i := range 12 {
		prompts = append(prompts, fmt.Sprint("prompt ", i))
		p.completes(p.Send("s", prompts[i]), prompts[i])
	}
	p.remembers("s", prompts...)
}

func TestCapUnloadsTheSessionIdleLongest(t *testing.T) {
	t.Parallel()
	p := startPuppet(t, "--max-loaded-sessions", "2")
	p.completes(p.begin("old", "one"), "one")
	p.completes(p.begin("recent", "one"), "one")
	p.completes(p.Send("old", "two"), "two")
	p.Create("new", puppetTools())
	p.awaitUnload("recent")
	p.awaitSeated(2)
	if !p.loaded("old") || !p.loaded("new") {
		t.Errorf("loaded: %t for the session used last, %t for the new one", p.loaded("old"), p.loaded("new"))
	}

	// Busy sessions pass the cap, and it holds again once they are idle.
	var turns []*v1.Turn
	for _, id := range []string{"old", "recent", "new"} {
		turns = append(turns, p.Send(id, "call charge"))
	}
	calls := p.pending("", 3)
	p.awaitSeated(3)
	for _, call := range calls {
		p.respond(harness.ToolText(call, "paid")).Must(t)
	}
	for _, turn := range turns {
		if p.completes(turn, "paid").GetRecoveries() != 0 {
			t.Errorf("session %s was unloaded during its turn", turn.GetSessionId())
		}
	}
	p.awaitSeated(2)
	p.remembers("recent", "one", "call charge")
}

func TestSessionsSpreadOverRuntimeProcesses(t *testing.T) {
	t.Parallel()
	p := startPuppet(t, "--sessions-per-runtime", "2")
	var turns []*v1.Turn
	for i := range 5 {
		turns = append(turns, p.begin(fmt.Sprint("s", i), "call fetch"))
	}
	calls := p.pending("", len(turns))
	p.awaitSeated(1, 2, 2)
	for _, call := range calls {
		p.respond(harness.ToolText(call, "for "+call.GetSessionId())).Must(t)
	}
	for _, turn := range turns {
		p.completes(turn, "for "+turn.GetSessionId())
	}
	for _, turn := range turns {
		p.deleteSession(turn.GetSessionId()).Must(t)
	}
	p.awaitSeated(0)
	if restarts := p.Status().GetRuntimeRestarts(); restarts != 0 {
		t.Errorf("stopping empty processes counted as %d restarts", restarts)
	}
}
