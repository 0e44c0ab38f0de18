package e2e_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
	"github.com/copilotd/copilotd/tests/harness"
)

func leaseExtension(call *v1.Callback, by time.Duration) *v1.ExtendRequest {
	return &v1.ExtendRequest{
		SessionId: call.GetSessionId(), CallbackId: call.GetCallbackId(), LeaseToken: call.GetLeaseToken(), Duration: durationpb.New(by),
	}
}

func (p *puppet) extend(call *v1.Callback, by time.Duration) harness.Result[*v1.ExtendResponse] {
	return harness.Try(p.Session.Extend(harness.Context(p.t), leaseExtension(call, by)))
}

func TestUnansweredCallbackFailsClosedAtItsDeadline(t *testing.T) {
	t.Parallel()
	p := startPuppet(t, "--decision-timeout", "50ms", "--tool-timeout", "50ms")
	expires := func(sessionID, prompt, told string) *v1.Callback {
		t.Helper()
		p.completes(p.begin(sessionID, prompt), told)
		return &v1.Callback{SessionId: sessionID, CallbackId: p.closedAs(sessionID, closedExpired)[0].GetCallbackId()}
	}
	for _, late := range []*v1.RespondRequest{
		harness.Approve(expires("permission", "call deploy", "denied")),
		harness.ToolText(expires("unheld", "call charge", "was not run"), "late"),
	} {
		p.respond(late).Refused(t, codes.FailedPrecondition, v1.ErrorReason_ERROR_REASON_CALLBACK_EXPIRED)
	}
}

func TestCallbackDeadlineComesFromTheNearestSetting(t *testing.T) {
	t.Parallel()
	p := startPuppet(t, "--decision-timeout", "100h", "--tool-timeout", "200h")
	own := puppetTools()
	own.CallbackTimeout, own.Tools[1].Timeout = durationpb.New(300*time.Hour), durationpb.New(400*time.Hour)
	for i, test := range []struct {
		config *v1.SessionConfig
		tool   string
		want   time.Duration
	}{
		{puppetTools(), "deploy", 100 * time.Hour},
		{puppetTools(), "charge", 200 * time.Hour},
		{own, "deploy", 300 * time.Hour},
		{own, "charge", 300 * time.Hour},
		{own, "fetch", 400 * time.Hour},
	} {
		id := p.Create(fmt.Sprint("s", i), test.config).GetSessionId()
		sent := p.Send(id, "call "+test.tool).GetCreateTime().AsTime()
		if got := p.pending(id, 1)[0].GetDeadline().AsTime().Sub(sent).Round(time.Hour); got != test.want {
			t.Errorf("%s in session %s has %v, want %v", test.tool, id, got, test.want)
		}
	}
}

func TestExtendedWorkOutlivesItsFirstDeadline(t *testing.T) {
	t.Parallel()
	p := startPuppet(t)
	atSomeTimeScale(t, func(limit time.Duration) error {
		config := puppetTools()
		config.CallbackTimeout = durationpb.New(limit)
		s := p.Attach(harness.Open(p.Create("", config).GetSessionId(), handleAll))
		turn := s.Prompt("call fetch fetch")
		s.Until("both calls", func() bool {
			return len(s.Callbacks) == 2 || slices.ContainsFunc(s.Entries, func(e *v1.Entry) bool { return e.GetCallbackClosed() != nil })
		})
		if len(s.Callbacks) < 2 {
			return errors.New("a call expired before both were offered")
		}
		// The call that is left alone has the later deadline, so its end shows that the other's first deadline has passed.
		extended, left := s.Callbacks[0], s.Callbacks[1]
		if _, err := p.Session.Extend(harness.Context(t), leaseExtension(extended, time.Hour)); err != nil {
			return err
		}
		s.Until("an expiry", func() bool { return len(s.Closed) > 0 })
		if closed := s.Closed[0]; closed.GetCallbackId() != left.GetCallbackId() || closed.GetOutcome() != closedExpired {
			t.Fatalf("the holder was told %v, want the expiry of %s", closed, left.GetCallbackId())
		}
		p.extend(left, time.Hour).Refused(t, codes.FailedPrecondition, v1.ErrorReason_ERROR_REASON_CALLBACK_EXPIRED)
		p.respond(harness.ToolText(left, "late")).Refused(t, codes.FailedPrecondition, v1.ErrorReason_ERROR_REASON_CALLBACK_EXPIRED)
		s.Respond(harness.ToolText(extended, "worth the wait"))
		p.completes(turn, "worth the wait")
		p.completes(turn, "outcome is unknown")
		return nil
	})
}

func TestOnlyTheHolderExtendsWork(t *testing.T) {
	t.Parallel()
	p := startPuppet(t, "--lease-grace", "1h")
	turn := p.begin("s", "call deploy")
	permission := p.pending("s", 1)[0]
	p.extend(permission, time.Hour).Refused(t, codes.InvalidArgument, v1.ErrorReason_ERROR_REASON_INVALID_REQUEST)
	p.respond(harness.Approve(permission)).Must(t)
	unheld := p.pending("s", 1)[0]
	p.extend(unheld, time.Hour).Refused(t, codes.FailedPrecondition, reasonLeaseLost)

	w := p.Serve(handleAll)
	call := w.Callback(toolKind)
	p.extend(unheld, time.Hour).Refused(t, codes.FailedPrecondition, reasonLeaseLost)
	p.extend(withLeaseToken(call, "guessed"), time.Hour).Refused(t, codes.FailedPrecondition, reasonLeaseLost)
	p.extend(&v1.Callback{SessionId: "s", CallbackId: "unknown"}, time.Hour).
		Refused(t, codes.NotFound, v1.ErrorReason_ERROR_REASON_CALLBACK_NOT_FOUND)
	for _, by := range []time.Duration{0, -time.Second, 25 * time.Hour} {
		p.extend(call, by).Refused(t, codes.InvalidArgument, v1.ErrorReason_ERROR_REASON_INVALID_REQUEST)
	}
	if got := p.extend(call, time.Millisecond).Must(t).GetDeadline(); !proto.Equal(got, call.GetDeadline()) {
		t.Errorf("a short extension moved the deadline from %v to %v", call.GetDeadline(), got)
	}
	reply := w.Do(&v1.ServeRequest{Command: &v1.ServeRequest_ExtendDeadline{ExtendDeadline: leaseExtension(unheld, 24*time.Hour)}})
	deadline := reply.GetExtendDeadline().GetDeadline()
	if time.Until(deadline.AsTime()).Round(time.Hour) != 24*time.Hour {
		t.Fatalf("the holder's stream got %v", reply)
	}

	p.Kill()
	p.Start()
	if stored := p.pending("s", 1)[0].GetDeadline(); !proto.Equal(stored, deadline) {
		t.Errorf("after a restart the deadline is %v, want %v", stored, deadline)
	}
	p.respond(harness.ToolText(call, "shipped")).Must(t)
	p.completes(turn, "shipped")
	p.extend(call, time.Hour).Refused(t, codes.FailedPrecondition, v1.ErrorReason_ERROR_REASON_CALLBACK_ALREADY_ANSWERED)
}
