package e2e_test

import (
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
	"github.com/copilotd/copilotd/tests/harness"
)

// bareAttach sends these messages on a new stream and half-closes it, without waiting for anything.
func bareAttach(t *testing.T, d *harness.Daemon, requests ...*v1.AttachRequest) *harness.Stream {
	t.Helper()
	s := &harness.Stream{SessionService_AttachClient: harness.Try(d.Session.Attach(harness.Context(t))).Must(t)}
	for _, request := range requests {
		s.Command(request)
	}
	_ = s.CloseSend() // A failure shows at the next read.
	return s
}

func openCommand(open *v1.Open) *v1.AttachRequest {
	return &v1.AttachRequest{Command: &v1.AttachRequest_Open{Open: open}}
}

func TestHalfCloseRunsOutThePipelinedTurns(t *testing.T) {
	t.Parallel()
	d, _ := startObedient(t)
	s := bareAttach(t, d,
		openCommand(&v1.Open{Target: &v1.Open_Create{Create: &v1.CreateSessionRequest{}}}),
		sendCommand("a", &v1.SendRequest{Message: saying("first")}),
		sendCommand("b", &v1.SendRequest{Message: saying("second")}))
	if first := harness.Try(s.Next()).Must(t); first.GetOpened() == nil {
		t.Fatalf("the first frame is %v", first)
	}
	for len(s.Replies) < 2 {
		turn := harness.Try(s.Next()).Must(t).GetReply().GetSendMessage().GetTurn()
		if turn != nil && slices.ContainsFunc(s.Entries, func(e *v1.Entry) bool { return e.GetTurnId() == turn.GetTurnId() }) {
			t.Errorf("an entry of the turn %v came before its reply", turn)
		}
	}
	entries := halfClose(t, s)

	var got []string
	for _, reply := range s.Replies {
		stored := storedThrough(t, entries, reply.GetSendMessage().GetTurn())
		got = append(got, reply.GetRef(), harness.Completed(t, stored[len(stored)-1].GetTurn()).GetText())
	}
	wantSame(t, "the refs and answers", got, []string{"a", "first", "b", "second"})
}

func TestHalfClosedStreamTakesNoCallbacks(t *testing.T) {
	t.Parallel()
	d, _ := startObedient(t)
	d.Create("s", withTool())
	blocker := d.Send("s", holdPrompt)
	// It sent no turn, so it does not wait for another's.
	halfClose(t, d.Attach(harness.Open("s", handleAll)))

	s := d.Attach(harness.Open("s", handleAll))
	turn := s.Prompt(lookupPrompt)
	_ = s.CloseSend() // A failure shows in halfClose.
	ctx := harness.Context(t)
	harness.Try(d.Session.Abort(ctx, &v1.AbortRequest{SessionId: "s", TurnId: blocker.GetTurnId()})).Must(t)
	harness.Try(d.Session.Respond(ctx, harness.Approve(listedCallback(t, d, "s", permissionKind)))).Must(t)
	harness.Try(d.Session.Respond(ctx, harness.ToolText(listedCallback(t, d, "s", toolKind), "record 7"))).Must(t)

	halfClose(t, s)
	wantSame(t, "the answer", s.Await(turn).GetText(), "record 7")
	wantSame(t, "the callbacks offered", s.Callbacks, nil)
}

func TestFailedCommandsLeaveTheStreamOpen(t *testing.T) {
	t.Parallel()
	d, _ := startObedient(t)
	d.Create("s", nil)
	d.Create("other", nil)
	s := d.Attach(harness.Open("s", handleAll))
	hello := saying("hello")
	const invalid = v1.ErrorReason_ERROR_REASON_INVALID_REQUEST

	for ref, c := range map[string]struct {
		request *v1.AttachRequest
		code    codes.Code
		reason  v1.ErrorReason
		names   string
	}{
		"no command":       {&v1.AttachRequest{}, codes.InvalidArgument, invalid, "command"},
		"no message":       {sendCommand("", &v1.SendRequest{}), codes.InvalidArgument, invalid, "message"},
		"empty prompt":     {sendCommand("", &v1.SendRequest{Message: saying("")}), codes.InvalidArgument, invalid, "prompt"},
		"another session":  {sendCommand("", &v1.SendRequest{SessionId: "other", Message: hello}), codes.InvalidArgument, invalid, "session_id"},
		"no answer":        {respondCommand(&v1.RespondRequest{CallbackId: "c"}), codes.InvalidArgument, invalid, "answer"},
		"unknown callback": {respondCommand(harness.Approve(&v1.Callback{CallbackId: "c0"})), codes.NotFound, v1.ErrorReason_ERROR_REASON_CALLBACK_NOT_FOUND, "c0"},
		"unknown turn": {&v1.AttachRequest{Command: &v1.AttachRequest_Abort{Abort: &v1.AbortRequest{TurnId: "t0"}}},
			codes.NotFound, v1.ErrorReason_ERROR_REASON_TURN_NOT_FOUND, "t0"},
		strings.Repeat("r", 257): {sendCommand("", &v1.SendRequest{Message: hello}), codes.InvalidArgument, invalid, "ref"},
	} {
		c.request.Ref = ref
		reply := s.Do(c.request)
		if failure := reply.GetError(); reply.GetRef() != ref || codes.Code(failure.GetCode()) != c.code ||
			failure.GetReason() != c.reason || !strings.Contains(failure.GetMessage(), c.names) {
			t.Errorf("%s: got %v, want %v naming %s", ref, reply, c.reason, c.names)
		}
	}
	turn := s.Do(sendCommand("", &v1.SendRequest{SessionId: "s", Message: hello})).GetSendMessage().GetTurn()
	wantSame(t, "the answer", s.Await(turn).GetText(), "hello")
	for id, want := range map[string]int{"s": 1, "other": 0} {
		turns := harness.Try(d.Session.ListTurns(harness.Context(t), &v1.ListTurnsRequest{SessionId: id})).Must(t).GetTurns()
		wantSame(t, "the number of turns in "+id, len(turns), want)
	}
}

func TestBadOpeningEndsTheStream(t *testing.T) {
	t.Parallel()
	d, _ := startObedient(t)
	d.Create("s", nil)
	open := openCommand(harness.Open("s", nil))
	for name, c := range map[string]struct {
		requests []*v1.AttachRequest
		field    string
	}{
		"nothing":         {nil, "open"},
		"a command first": {[]*v1.AttachRequest{sendCommand("", &v1.SendRequest{SessionId: "s", Message: saying("hello")}), open}, "open"},
		"twice":           {[]*v1.AttachRequest{open, open}, "open"},
		"no target":       {[]*v1.AttachRequest{openCommand(&v1.Open{})}, "target"},
		"bad id":          {[]*v1.AttachRequest{openCommand(harness.Open("../s", nil))}, "session_id"},
		"bad filter":      {[]*v1.AttachRequest{openCommand(openFiltered(&v1.EventFilter{Include: []string{"tool*"}}))}, "filter.include"},
		"bad kind":        {[]*v1.AttachRequest{openCommand(harness.Open("s", &v1.Handlers{Kinds: []v1.CallbackKind{99}}))}, "handlers.kinds"},
	} {
		t.Run(name, func(t *testing.T) { wantInvalid(t, bareAttach(t, d, c.requests...).End(), c.field) })
	}
	harness.Try(d.TryAttach(&v1.Open{Target: &v1.Open_Create{Create: &v1.CreateSessionRequest{SessionId: "s"}}})).
		Refused(t, codes.AlreadyExists, v1.ErrorReason_ERROR_REASON_SESSION_EXISTS)
}

func TestLateHandlersAreOfferedAPendingPermission(t *testing.T) {
	t.Parallel()
	d, _ := startObedient(t)
	d.Create("s", withTool())
	turn := d.Send("s", lookupPrompt)
	pending := listedCallback(t, d, "s", permissionKind)

	fromNow := &v1.Open{Target: &v1.Open_SessionId{SessionId: "s"}, Handlers: &v1.Handlers{Kinds: []v1.CallbackKind{permissionKind}}}
	decider := d.Attach(harness.Open("s", &v1.Handlers{Kinds: []v1.CallbackKind{permissionKind}, ClientId: "decider"}))
	handlers := []*harness.Stream{decider, d.Attach(fromNow), d.Attach(fromNow)}
	worker := d.Attach(harness.Open("s", &v1.Handlers{Tools: []string{"lookup"}}))
	bystanders := []*harness.Stream{d.Attach(harness.Open("s", nil)), d.Attach(harness.Open("s", &v1.Handlers{Tools: []string{"other"}}))}
	for _, s := range handlers {
		wantSame(t, "the callback offered", s.Callback(permissionKind), pending)
	}

	decider.Respond(harness.Approve(pending))
	closed := &v1.CallbackClosed{
		CallbackId: pending.GetCallbackId(), SessionId: "s", Kind: permissionKind,
		Outcome: v1.CallbackOutcome_CALLBACK_OUTCOME_ANSWERED, ClientId: "decider",
	}
	for _, s := range handlers {
		s.Until("word that it closed", func() bool { return len(s.Closed) > 0 })
		wantSame(t, "the closing", s.Closed[0], closed)
	}
	worker.Respond(harness.ToolText(worker.Callback(toolKind), "record 7"))

	for _, s := range slices.Concat(handlers, bystanders) {
		harness.Completed(t, s.Await(turn))
		wantSame(t, "further callbacks", len(s.Callbacks), 0)
	}
	for _, s := range bystanders {
		wantSame(t, "a bystander's closings", s.Closed, nil)
		entry := s.Entry("a closed callback", func(e *v1.Entry) bool { return e.GetCallbackClosed() != nil })
		wantSame(t, "the closing in the journal", entry.GetCallbackClosed(), closed)
	}
}
