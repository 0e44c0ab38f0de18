package e2e_test

import (
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
	"github.com/copilotd/copilotd/tests/harness"
)

// offeredNothing shows that a worker which takes tools has been offered none so far: the first that it gets is a new one.
// No other worker may take "charge".
func (p *puppet) offeredNothing(w *harness.Worker) {
	p.t.Helper()
	turn := p.Send(p.Create("", puppetTools()).GetSessionId(), "call charge")
	call := w.Callback(toolKind)
	if call.GetTurnId() != turn.GetTurnId() {
		p.t.Fatalf("the worker was offered %v", call)
	}
	w.Respond(harness.ToolText(call, "done"))
}

func TestWorkerThatReconnectsKeepsItsLease(t *testing.T) {
	t.Parallel()
	p := startPuppet(t, "--lease-grace", "1h")
	handlers := &v1.Handlers{All: true, ClientId: "worker"}
	w := p.Serve(handlers)
	turn := p.begin("s", "call charge fetch")
	calls := []*v1.Callback{w.Callback(toolKind), w.Callback(toolKind)}
	rival := p.Serve(&v1.Handlers{All: true, ClientId: "rival"})
	offeredAgain := func(next func(v1.CallbackKind) *v1.Callback) {
		t.Helper()
		for _, call := range calls {
			if again := next(toolKind); !proto.Equal(again, call) {
				t.Fatalf("the client was offered %v, want the same attempt again: %v", again, call)
			}
		}
	}

	w.Cut()
	s := p.Attach(harness.Open("s", handlers))
	offeredAgain(s.Callback)
	// The daemon cannot always tell that a client's earlier stream is dead.
	w = p.Serve(&v1.Handlers{Tools: []string{"charge", "fetch"}, ClientId: "worker", MaxInFlight: 1})
	offeredAgain(w.Callback)
	s.Cut()
	w.Respond(harness.ToolText(withLeaseToken(calls[0], ""), "answered on the new stream"))
	w.Cut()
	p.respond(harness.ToolText(calls[1], "answered with no stream")).Must(t)

	p.completes(turn, "answered on the new stream")
	p.completes(turn, "answered with no stream")
	p.closedAs("s", closedAnswered, closedAnswered)
	p.offeredNothing(rival)
}

func TestLostWorkersCallsPassOnOnlyIfIdempotent(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		flags    []string
		handlers *v1.Handlers
	}{
		"dead":                   {[]string{"--lease-grace", "100ms"}, &v1.Handlers{All: true, ClientId: "first"}},
		"dead with no client id": {[]string{"--lease-grace", "100ms"}, &v1.Handlers{All: true}},
		"frozen":                 {[]string{"--lease-grace", "1h", "--heartbeat", "1s"}, &v1.Handlers{All: true, ClientId: "first", Heartbeats: true}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := startPuppet(t, test.flags...)
			unsafeTurn, safeTurn := p.begin("unsafe", "call charge"), p.begin("safe", "call fetch")
			p.pending("", 2)
			first := p.Serve(test.handlers)
			charge, fetch := first.Callback(toolKind), first.Callback(toolKind)
			if charge.GetSessionId() == "safe" {
				charge, fetch = fetch, charge
			}
			second := p.Serve(handleAll)
			if !test.handlers.GetHeartbeats() {
				first.Cut()
			}

			again := second.Callback(toolKind)
			if again.GetCallbackId() != fetch.GetCallbackId() || !proto.Equal(again.GetTool(), fetch.GetTool()) ||
				again.GetAttempt() != 2 || again.GetLeaseToken() == fetch.GetLeaseToken() {
				t.Fatalf("the second worker got %v, want the next attempt of %v", again, fetch)
			}
			p.completes(unsafeTurn, "outcome is unknown")
			p.closedAs("unsafe", closedLeaseLost)
			if test.handlers.GetHeartbeats() {
				harness.Try(first, first.End()).Refused(t, codes.Unavailable, v1.ErrorReason_ERROR_REASON_HEARTBEAT_MISSED)
			}
			for _, lost := range []*v1.Callback{charge, fetch} {
				p.respond(harness.ToolText(lost, "late")).Refused(t, codes.FailedPrecondition, reasonLeaseLost)
				p.extend(lost, time.Hour).Refused(t, codes.FailedPrecondition, reasonLeaseLost)
			}

			second.Respond(harness.ToolText(again, "fetched"))
			p.completes(safeTurn, "fetched")
			p.respond(harness.ToolText(fetch, "fetched")).Refused(t, codes.FailedPrecondition, reasonLeaseLost)
			p.offeredNothing(second)
		})
	}
}

func TestIdempotentWorkWaitsForAnotherClient(t *testing.T) {
	t.Parallel()
	p := startPuppet(t, "--lease-grace", "50ms")
	turn := p.begin("s", "call fetch")
	for attempt := uint32(1); attempt <= 3; attempt++ {
		s := p.Attach(harness.Open("s", handleAll))
		if got := s.Callback(toolKind).GetAttempt(); got != attempt {
			t.Fatalf("got attempt %d, want %d", got, attempt)
		}
		s.Cut()
	}
	harness.Eventually(t, "the last lease to end", func() bool { return p.pending("s", 1)[0].GetAttempt() == 4 })
	p.respond(harness.ToolText(p.pending("s", 1)[0], "fetched")).Must(t)
	p.completes(turn, "fetched")
}

func TestHeartbeatsAreOwedOnlyWhenPromised(t *testing.T) {
	t.Parallel()
	p := startPuppet(t, "--heartbeat", "1s", "--lease-grace", "1h")
	quiet := p.Serve(&v1.Handlers{Tools: []string{"charge"}})
	turn := p.begin("s", "call charge fetch")
	p.pending("s", 2)
	frozen := p.Attach(harness.Open("s", &v1.Handlers{Tools: []string{"fetch"}, Heartbeats: true}))
	frozen.Callback(toolKind)
	beating := p.Serve(&v1.Handlers{Tools: []string{"fetch"}, Heartbeats: true})
	if got := beating.Opened.GetHeartbeatInterval().AsDuration(); got != time.Second {
		t.Errorf("the heartbeat interval is %v", got)
	}

	beating.Until("more than three heartbeats", func() bool { return beating.Heartbeats > 4 })
	beating.Respond(harness.ToolText(beating.Callback(toolKind), "fetched"))
	quiet.Respond(harness.ToolText(quiet.Callback(toolKind), "paid"))
	p.completes(turn, "paid\nfetched")
	harness.Try(frozen, frozen.End()).Refused(t, codes.Unavailable, v1.ErrorReason_ERROR_REASON_HEARTBEAT_MISSED)
}
