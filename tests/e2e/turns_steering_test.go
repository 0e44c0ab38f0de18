package e2e_test

import (
	"testing"

	"google.golang.org/grpc/codes"

	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
	"github.com/copilotd/copilotd/tests/harness"
)

func (p *puppet) steer(sessionID, prompt string) *v1.Turn {
	p.t.Helper()
	message := &v1.UserMessage{Prompt: prompt, Delivery: v1.DeliveryMode_DELIVERY_MODE_IMMEDIATE}
	return harness.Try(p.Session.Send(harness.Context(p.t), &v1.SendRequest{SessionId: sessionID, Message: message})).Must(p.t).GetTurn()
}

// steerHeld steers a turn that the runtime has begun, and returns once the runtime has the message.
func (p *puppet) steerHeld(running *v1.Turn, prompt string) *v1.Turn {
	p.t.Helper()
	s := p.Attach(&v1.Open{Target: &v1.Open_SessionId{SessionId: running.GetSessionId()}})
	defer s.Cut()
	turn := p.steer(running.GetSessionId(), prompt)
	s.Entry("the runtime to have the message", func(e *v1.Entry) bool { return e.GetEvent().GetPendingMessagesModified() != nil })
	return turn
}

func (p *puppet) joined(steering, running *v1.Turn) {
	p.t.Helper()
	steering, running = p.Await(steering), p.Await(running)
	if steering.GetMergedIntoTurnId() != running.GetTurnId() || steering.GetState() != running.GetState() || steering.GetText() != running.GetText() {
		p.t.Fatalf("the steering message is %v, want it to have ended with %v", steering, running)
	}
}

func (p *puppet) ranAlone(turn *v1.Turn, text string) {
	p.t.Helper()
	if into := p.completes(turn, text).GetMergedIntoTurnId(); into != "" {
		p.t.Fatalf("the message %q joined the turn %s", text, into)
	}
}

func TestSteeringDuringAToolCallJoinsTheTurn(t *testing.T) {
	t.Parallel()
	p := startPuppet(t)
	running := p.begin("s", "call charge")
	call := p.pending("s", 1)[0]
	queued := p.Send("s", "queued")
	first, second := p.steerHeld(running, "turn left"), p.steerHeld(running, "then right")
	if state := p.current(first).GetState(); state != v1.TurnState_TURN_STATE_QUEUED {
		t.Errorf("a message that the agent has not read is %v", state)
	}
	p.respond(harness.ToolText(call, "paid")).Must(t)

	p.completes(running, "then right")
	p.joined(first, running)
	p.joined(second, running)
	p.ranAlone(queued, "queued")
	p.remembers("s", "call charge", "turn left", "then right", "queued")
}

func TestSteeringMidStreamJoinsTheTurn(t *testing.T) {
	t.Parallel()
	p := startPuppet(t)
	running := p.begin("s", "stall a while")
	p.awaitDelta(running)
	steering := p.steerHeld(running, "turn left")
	p.release()
	p.completes(running, "turn left")
	p.joined(steering, running)
	p.remembers("s", "stall a while", "turn left")
}

func TestSteeringWithNothingRunningIsATurnOfItsOwn(t *testing.T) {
	t.Parallel()
	p := startPuppet(t)
	p.Create("s", nil)
	p.ranAlone(p.steer("s", "first"), "first")
	p.ranAlone(p.steer("s", "second"), "second")
	p.remembers("s", "first", "second")
}

func TestUndeliveredSteeringRunsOnceFromTheQueue(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*puppet, *v1.Turn, *v1.Callback){
		"abort": func(p *puppet, running *v1.Turn, _ *v1.Callback) {
			p.abort(&v1.AbortRequest{SessionId: "s"}).Must(p.t)
			p.endsAborted(running)
		},
		"rejection": func(p *puppet, running *v1.Turn, permission *v1.Callback) {
			p.respond(harness.Reject(permission, "")).Must(p.t)
			p.ends(running, v1.TurnState_TURN_STATE_ABORTED, codes.Aborted, v1.ErrorReason_ERROR_REASON_TURN_REJECTED)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := startPuppet(t)
			running := p.begin("s", "call deploy")
			permission := p.pending("s", 1)[0]
			before, steering, after := p.Send("s", "before"), p.steerHeld(running, "turn left"), p.Send("s", "after")
			end(p, running, permission)
			p.completes(before, "")
			p.completes(steering, "turn left")
			if p.current(steering).GetMergedIntoTurnId() == running.GetTurnId() {
				t.Error("the message joined a turn that never read it")
			}
			p.ranAlone(after, "after")
			p.remembers("s", "call deploy", "before", "turn left", "after")
		})
	}
}

func TestSteeringSurvivesTheLossOfTheRuntime(t *testing.T) {
	t.Parallel()
	p := startPuppet(t)
	running := p.begin("s", "call charge")
	call := p.pending("s", 1)[0]
	steering := p.steerHeld(running, "turn left")
	p.KillRuntimes()
	p.respond(harness.ToolText(call, "paid")).Must(t)
	p.completes(running, "")
	p.completes(steering, "turn left")
	p.remembers("s", "call charge", "turn left")
}

func TestAbortOfHeldSteeringAbortsTheTurnItSteers(t *testing.T) {
	t.Parallel()
	p := startPuppet(t)
	running := p.begin("s", "call charge")
	p.pending("s", 1)
	steering := p.steerHeld(running, "turn left")
	p.abort(&v1.AbortRequest{SessionId: "s", TurnId: steering.GetTurnId()}).Must(t)
	p.endsAborted(steering)
	p.endsAborted(running)
	p.remembers("s", "call charge")
}
