package e2e_test

import (
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
	"github.com/copilotd/copilotd/tests/harness"
)

const (
	closedAnswered      = v1.CallbackOutcome_CALLBACK_OUTCOME_ANSWERED
	closedHandlerFailed = v1.CallbackOutcome_CALLBACK_OUTCOME_HANDLER_FAILED
	closedExpired       = v1.CallbackOutcome_CALLBACK_OUTCOME_EXPIRED
	closedWithdrawn     = v1.CallbackOutcome_CALLBACK_OUTCOME_WITHDRAWN
	closedLeaseLost     = v1.CallbackOutcome_CALLBACK_OUTCOME_LEASE_LOST
	closedByPolicy      = v1.CallbackOutcome_CALLBACK_OUTCOME_POLICY

	reasonLeaseLost = v1.ErrorReason_ERROR_REASON_LEASE_LOST
)

func withLeaseToken(call *v1.Callback, token string) *v1.Callback {
	call = proto.CloneOf(call)
	call.LeaseToken = token
	return call
}

func TestLeaseTokenGuardsHeldWork(t *testing.T) {
	t.Parallel()
	p := startPuppet(t)
	holder := p.Serve(&v1.Handlers{All: true, ClientId: "holder"})
	turn := p.begin("s", "call charge")
	call := holder.Callback(toolKind)
	if call.GetLeaseToken() == "" || call.GetAttempt() != 1 || call.GetSessionId() != "s" || call.GetTurnId() != turn.GetTurnId() {
		t.Errorf("the call is %v", call)
	}
	bare := withLeaseToken(call, "")
	for _, sessionID := range []string{"s", ""} {
		if listed := p.pending(sessionID, 1)[0]; !proto.Equal(listed, bare) {
			t.Errorf("the list has %v, want the call without its token: %v", listed, bare)
		}
	}

	stranger := p.Serve(&v1.Handlers{All: true, ClientId: "stranger"})
	for _, forged := range []*v1.Callback{bare, withLeaseToken(call, "guessed")} {
		p.respond(harness.ToolText(forged, "forged")).Refused(t, codes.FailedPrecondition, reasonLeaseLost)
		if refusal := stranger.TryRespond(harness.ToolText(forged, "forged")); refusal.GetReason() != reasonLeaseLost {
			t.Errorf("another client's answer got %v", refusal)
		}
	}

	holder.Respond(harness.ToolText(bare, "paid"))
	p.completes(turn, "paid")
	if closed := p.closedAs("s", closedAnswered)[0]; closed.GetClientId() != "holder" || closed.GetCallbackId() != call.GetCallbackId() {
		t.Errorf("the journal has %v", closed)
	}
	for _, entry := range p.Entries("s", &v1.EventFilter{WithDataJson: true}) {
		if strings.Contains(entry.String(), call.GetLeaseToken()) {
			t.Errorf("the journal shows the lease token: %v", entry)
		}
	}
}

func TestUnheldWorkIsAnsweredWithoutAToken(t *testing.T) {
	t.Parallel()
	p := startPuppet(t)
	turn := p.begin("s", "call deploy")
	p.respond(harness.Approve(p.pending("s", 1)[0])).Must(t)
	p.respond(harness.ToolText(p.pending("s", 1)[0], "shipped")).Must(t)
	p.completes(turn, "shipped")
	p.pending("s", 0)
}

func TestEachUnusableAnswerHasItsOwnReason(t *testing.T) {
	t.Parallel()
	p := startPuppet(t)
	w := p.Serve(handleAll)
	p.Create("other", nil)
	turn := p.begin("s", "call deploy")
	invalid := func(request *v1.RespondRequest) {
		t.Helper()
		p.respond(request).Refused(t, codes.InvalidArgument, v1.ErrorReason_ERROR_REASON_INVALID_REQUEST)
		if refusal := w.TryRespond(request); refusal.GetReason() != v1.ErrorReason_ERROR_REASON_INVALID_REQUEST {
			t.Errorf("on a stream, %v got %v", request, refusal)
		}
	}

	permission := w.Callback(permissionKind)
	id := permission.GetCallbackId()
	invalid(harness.ToolText(permission, "the wrong arm"))
	invalid(&v1.RespondRequest{SessionId: "s", CallbackId: id})
	invalid(&v1.RespondRequest{SessionId: "s", CallbackId: id, Answer: &v1.RespondRequest_Permission{Permission: &v1.PermissionAnswer{}}})
	invalid(harness.Approve(&v1.Callback{CallbackId: id}))
	for _, unknown := range []*v1.Callback{{SessionId: "s", CallbackId: "unknown"}, {SessionId: "other", CallbackId: id}} {
		p.respond(harness.Approve(unknown)).Refused(t, codes.NotFound, v1.ErrorReason_ERROR_REASON_CALLBACK_NOT_FOUND)
	}
	p.respond(harness.Approve(&v1.Callback{SessionId: "unknown", CallbackId: id})).
		Refused(t, codes.NotFound, v1.ErrorReason_ERROR_REASON_SESSION_NOT_FOUND)
	w.Respond(harness.Approve(permission))

	call := w.Callback(toolKind)
	invalid(harness.Approve(call))
	undefined := harness.ToolText(call, "an undefined outcome")
	undefined.GetTool().Outcome = 99
	invalid(undefined)
	w.Respond(harness.ToolText(call, "shipped"))

	judge := func() {
		t.Helper()
		p.respond(harness.Approve(permission)).Must(t)
		p.respond(harness.ToolText(call, "shipped")).Must(t)
		for _, different := range []*v1.RespondRequest{
			harness.Reject(permission, ""), harness.ToolText(call, "something else"), harness.HandlerError(call, "shipped"),
		} {
			p.respond(different).Refused(t, codes.FailedPrecondition, v1.ErrorReason_ERROR_REASON_CALLBACK_ALREADY_ANSWERED)
		}
	}
	judge()
	p.completes(turn, "shipped")
	p.Stop()
	p.Start()
	judge()
	p.closedAs("s", closedAnswered, closedAnswered)
}

func TestOneOfRacingAnswersWins(t *testing.T) {
	t.Parallel()
	p := startPuppet(t)
	turn := p.begin("s", "call charge")
	call, ctx := p.pending("s", 1)[0], harness.Context(t)
	texts := strings.Fields("one two three four five six seven eight")
	won := make(chan string, len(texts))
	var racers sync.WaitGroup
	for _, text := range texts {
		racers.Go(func() {
			if _, err := p.Session.Respond(ctx, harness.ToolText(call, text)); err == nil {
				won <- text
			} else if harness.Reason(err) != v1.ErrorReason_ERROR_REASON_CALLBACK_ALREADY_ANSWERED {
				t.Error(err)
			}
		})
	}
	if racers.Wait(); len(won) != 1 {
		t.Fatalf("%d answers were taken", len(won))
	}
	p.completes(turn, <-won)
}

func TestHandlerErrorFailsClosed(t *testing.T) {
	t.Parallel()
	p := startPuppet(t)
	w := p.Serve(handleAll)

	turn := p.begin("tool", "call charge")
	w.Respond(harness.HandlerError(w.Callback(toolKind), "the card reader is offline"))
	p.completes(turn, "the card reader is offline")
	p.closedAs("tool", closedHandlerFailed)

	// An empty text must not read as no error.
	for id, text := range map[string]string{"permission": "the approver crashed", "silent": ""} {
		turn = p.begin(id, "call deploy")
		w.Respond(harness.HandlerError(w.Callback(permissionKind), text))
		p.completes(turn, "denied")
		p.closedAs(id, closedHandlerFailed)
	}
}

func TestToolOutcomeDecidesWhetherTheTurnGoesOn(t *testing.T) {
	t.Parallel()
	p := startPuppet(t)
	w := p.Serve(handleAll)
	p.Create("s", puppetTools())
	for _, outcome := range []v1.ToolOutcome{
		v1.ToolOutcome_TOOL_OUTCOME_REJECTED, v1.ToolOutcome_TOOL_OUTCOME_SUCCESS, v1.ToolOutcome_TOOL_OUTCOME_FAILURE,
		v1.ToolOutcome_TOOL_OUTCOME_DENIED, v1.ToolOutcome_TOOL_OUTCOME_TIMEOUT,
	} {
		turn := p.Send("s", "call charge")
		answer := harness.ToolText(w.Callback(toolKind), "it went so: "+outcome.String())
		answer.GetTool().Outcome = outcome
		w.Respond(answer)
		if outcome == v1.ToolOutcome_TOOL_OUTCOME_REJECTED {
			p.ends(turn, v1.TurnState_TURN_STATE_ABORTED, codes.Aborted, v1.ErrorReason_ERROR_REASON_TURN_REJECTED)
		} else {
			p.completes(turn, answer.GetTool().GetText())
		}
	}
}

func TestArgumentsThatFailTheSchemaReachNoClient(t *testing.T) {
	t.Parallel()
	p := startPuppet(t)
	p.scriptCall("wrong type", "lookup", `{"id":"seven"}`)
	p.scriptCall("missing", "lookup", `{}`)
	p.scriptCall("right", "lookup", `{"id":7}`)
	for id, skipPermission := range map[string]bool{"asks": false, "skips": true} {
		config := withTool()
		config.Tools[0].SkipPermission = skipPermission
		p.Create(id, config)
		s := p.Attach(harness.Open(id, handleAll))
		for prompt, why := range map[string]string{"wrong type": "integer", "missing": "id"} {
			if text := p.completes(s.Prompt(prompt), "schema").GetText(); !strings.Contains(text, why) {
				t.Errorf("the model was told %q, which does not mention %q", text, why)
			}
		}
		p.closedAs(id, closedByPolicy, closedByPolicy)

		right := s.Prompt("right")
		s.Until("a callback", func() bool { return len(s.Callbacks) > 0 })
		if first := s.Callbacks[0]; first.GetTurnId() != right.GetTurnId() || len(s.Closed) > 0 {
			t.Errorf("the stream heard of a call that fails the schema: %v %v", first, s.Closed)
		}
	}
}
