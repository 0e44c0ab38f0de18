package e2e_test

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc/codes"

	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
	"github.com/copilotd/copilotd/mockmodel"
	"github.com/copilotd/copilotd/tests/harness"
)

// converse gives a new session one turn for each prompt, and returns the ids of their events.
func (r *configRig) converse(id string, config *v1.SessionConfig, prompts ...string) (eventIDs []string) {
	r.Create(id, config)
	for _, prompt := range prompts {
		r.Ask(id, prompt)
	}
	for _, e := range r.events(id, "user.message") {
		eventIDs = append(eventIDs, e.GetId())
	}
	return eventIDs
}

// wantPrompts checks the prompts in a session's journal. One that is superseded begins with "-".
func (r *configRig) wantPrompts(id string, want ...string) {
	r.t.Helper()
	var got []string
	for _, entry := range r.Entries(id, nil) {
		if message := entry.GetEvent().GetUserMessage(); message != nil {
			got = append(got, map[bool]string{true: "-"}[entry.GetSuperseded()]+message.GetContent())
		}
	}
	if !slices.Equal(got, want) {
		r.t.Errorf("the journal of %s has the prompts %q, want %q", id, got, want)
	}
}

func (r *configRig) stateDirs() []string {
	dirs := harness.Try(filepath.Glob(filepath.Join(r.DataDir, "tenants", "*", "session-state", "[^.]*"))).Must(r.t)
	if len(dirs) == 0 {
		r.t.Fatal("no session has a directory")
	}
	return dirs
}

func storeBytes(t *testing.T, dataDir string) string {
	t.Helper()
	var all []byte
	for _, name := range harness.Try(filepath.Glob(filepath.Join(dataDir, "*.db*"))).Must(t) {
		all = append(all, harness.Try(os.ReadFile(name)).Must(t)...)
	}
	if len(all) == 0 {
		t.Fatal("there is no store")
	}
	return string(all)
}

func TestRemovedEventsAreSupersededAndStayRemoved(t *testing.T) {
	r := startConfigRig(t)
	ids := r.converse("s", nil, "one", "two", "three")
	s := r.Attach(harness.Open("s", nil))
	r.rpc("s", "session.mode.set", `"mode":"plan"`)
	wantText(t, "the points", r.rpc("s", "session.history.listRewindPoints", ""), ids[0], ids[2], "three")
	r.rpc("s", "session.history.rewind", `"eventId":%q,"mode":"conversation"`, ids[2])
	r.wantPrompts("s", "one", "two", "-three")
	wantText(t, "the points", r.rpc("s", "session.history.listRewindPoints", ""), ids[1], "!"+ids[2])
	s.Entry("word of the rewind", func(e *v1.Entry) bool {
		return e.GetRecovery().GetCause() == v1.RecoveryCause_RECOVERY_CAUSE_HISTORY_REWRITTEN && len(e.GetRecovery().GetSupersededSequences()) > 0
	})
	r.rpc("s", "session.history.truncate", `"eventId":%q`, ids[1])
	// Cut at its start, the runtime could never load the session again.
	for _, id := range []string{r.events("s", "session.start")[0].GetId(), ids[2], "unknown"} {
		wantInvalid(t, errorOf(invokeAs(harness.Context(t), r.Daemon, "session.history.truncate", sessionParams("s", `"eventId":"`+id+`"`))), "event_id")
	}
	r.throughCrashes(func() {
		wantText(t, "the mode, whose event is gone", r.rpc("s", "session.mode.get", ""), "plan")
		r.wantPrompts("s", "one", "-two", "-three")
	})
	wantText(t, "the conversation", strings.Join(promptsIn(r.seen("s")), " "), "one", "!two", "!three")
}

func TestHistoryChangesOnlyBetweenTurns(t *testing.T) {
	r := startConfigRig(t)
	ids := r.converse("s", withTool(), "one")
	r.Send("s", lookupPrompt)
	listedCallback(t, r.Daemon, "s", permissionKind)
	for method, members := range map[string]string{
		"session.history.truncate": `"eventId":"` + ids[0] + `"`,
		"session.history.rewind":   `"eventId":"` + ids[0] + `","mode":"conversation"`,
		"session.history.compact":  "",
		"sessions.fork":            "",
	} {
		r.try("s", method, "%s", members).Refused(t, codes.FailedPrecondition, v1.ErrorReason_ERROR_REASON_SESSION_BUSY)
	}
	r.wantPrompts("s", "one", lookupPrompt)
}

func TestAPromptWaitsForACompactionWhichItsCallerCanEnd(t *testing.T) {
	t.Parallel()
	var summarizing atomic.Bool
	asked, release := make(chan struct{}, 1), make(chan struct{})
	model := harness.StartModel(t, func(ctx context.Context, request mockmodel.Request) mockmodel.Reply {
		if !summarizing.Swap(false) {
			return callOnRequest(ctx, request)
		}
		asked <- struct{}{}
		return mockmodel.Reply{Text: "THE-SUMMARY", Stall: mockmodel.BeforeHeaders(), Release: release}
	})
	r := &configRig{Daemon: harness.Start(t, model), t: t, model: model}
	r.converse("s", nil, "one", "two")
	compactThen := func(finish func(cancel func())) error {
		ctx, cancel := context.WithCancel(harness.Context(t))
		defer cancel()
		summarizing.Store(true)
		done := make(chan error, 1)
		go func() { done <- errorOf(invokeAs(ctx, r.Daemon, "session.history.compact", sessionParams("s", ""))) }()
		select {
		case <-asked:
		case err := <-done:
			t.Fatalf("the model was not asked for a summary: %v", err)
		}
		turn := r.Send("s", "meanwhile")
		r.rpc("s", "session.mode.get", "")
		now := harness.Try(r.Session.GetTurn(ctx, &v1.GetTurnRequest{SessionId: "s", TurnId: turn.GetTurnId()})).Must(t).GetTurn()
		if now.GetState() != v1.TurnState_TURN_STATE_QUEUED {
			t.Errorf("during the compaction the turn is %v", now.GetState())
		}
		finish(cancel)
		harness.Completed(t, r.Await(turn))
		return <-done
	}
	if compactThen(func(cancel func()) { cancel() }) == nil {
		t.Error("a cancelled compaction succeeded")
	}
	wantText(t, "the request", string(lastRequestTo(t, model).Body), "!THE-SUMMARY")
	harness.Try(0, compactThen(func(func()) { close(release) })).Must(t)
	r.throughCrashes(func() { wantText(t, "the request", string(r.seen("s").Body), "THE-SUMMARY") })
}

func TestAHandlerClearsTheContextDuringItsCall(t *testing.T) {
	r := startConfigRig(t)
	r.converse("s", r.config(`tools{name:"lookup" skip_permission:true is_terminal:true}`), "forget-me")
	s := r.Attach(harness.Open("s", handleAll))
	turn := s.Prompt(lookupPrompt)
	call := s.Callback(toolKind)
	r.rpc("s", "session.history.clearContext", `"prompt":"start afresh"`)
	s.Respond(harness.ToolText(call, "cleared"))
	harness.Completed(t, s.Await(turn))
	r.throughCrashes(func() {
		wantText(t, "the conversation", strings.Join(promptsIn(r.seen("s")), " "), "start afresh", "!forget-me")
	})
}

func TestAForkIsASessionOfItsOwn(t *testing.T) {
	r := startConfigRig(t, "--max-sessions", "3")
	ids := r.converse("parent", r.config(`name:"Parent" tools{name:"lookup"}`), "one", "two")
	r.rpc("parent", "session.model.setAllowedModels", `"allowedModels":["mock"]`)
	whole := memberOf(t, r.rpc("parent", "sessions.fork", ""), "sessionId")
	early := memberOf(t, r.rpc("parent", "sessions.fork", `"toEventId":%q,"name":"Early"`, ids[1]), "sessionId")
	r.try("parent", "sessions.fork", "").Refused(t, codes.ResourceExhausted, v1.ErrorReason_ERROR_REASON_QUOTA_EXCEEDED)
	if dirs := r.stateDirs(); len(dirs) != 3 {
		t.Errorf("the refused fork has left files: %q", dirs)
	}
	r.wantPrompts(whole, "one", "two")
	r.wantPrompts(early, "one")
	if name := r.summary(early).GetName(); name != "Early" {
		t.Errorf("the fork is called %q", name)
	}
	r.Ask("parent", "only-the-parent")
	harness.Try(r.Client.DeleteSession(harness.Context(t), &v1.DeleteSessionRequest{SessionId: "parent"})).Must(t)
	r.throughCrashes(func() {
		request := r.seen(early)
		wantText(t, "the conversation", strings.Join(promptsIn(request), " "), "one", "!two", "!only-the-parent")
		if !slices.Equal(request.Tools, []string{"lookup"}) {
			t.Errorf("the fork has the tools %v", request.Tools)
		}
		r.try(early, "session.model.switchTo", `"modelId":"other"`).Refused(t, codes.FailedPrecondition, v1.ErrorReason_ERROR_REASON_RUNTIME_ERROR)
	})
	r.wantPrompts(early, "one", "hello", "hello", "hello")

	r.Create("empty", nil)
	harness.Try(r.Client.DeleteSession(harness.Context(t), &v1.DeleteSessionRequest{SessionId: whole})).Must(t)
	r.Ask(memberOf(t, r.rpc("empty", "sessions.fork", ""), "sessionId"), "hello")
}

// The tap makes the calls behind the daemon's back, which leaves things as a crash right after each would.
func TestACrashDuringARewriteOrAForkIsMended(t *testing.T) {
	tap := harness.NewTap(t)
	r := startConfigRig(t, tap.Flags...)
	ids := r.converse("s", nil, "one", "two")
	harness.Try(tap.Call("session.history.truncate", sessionParams("s", `"eventId":"`+ids[1]+`"`))).Must(t)
	stray := memberOf(t, harness.Try(tap.Call("sessions.fork", sessionParams("s", ""))).Must(t), "sessionId")
	wantText(t, "the sizes", r.serverRPC("sessions.getSizes", "").Must(t), `"s"`, "!"+stray)
	wantText(t, "the search", r.serverRPC("sessions.findByPrefix", `"prefix":%q`, stray[:8]).Must(t), "!"+stray)
	wantNoSession(t, errorOf(invokeAs(harness.Context(t), r.Daemon, "sessions.getClientMetadata", `{"sessionIds":["s","`+stray+`"]}`)))
	wantNoSession(t, errorOf(invokeAs(harness.Context(t), r.Daemon, "sessions.readPersistedEvents", sessionParams(stray, ""))))
	r.Kill()
	r.Start()
	r.rpc("s", "session.mode.get", "")
	r.wantPrompts("s", "one", "-two")
	harness.Eventually(t, "the stray fork to be erased", func() bool { return len(r.stateDirs()) == 1 })
}
