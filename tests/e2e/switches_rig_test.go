package e2e_test

import (
	"context"
	"sync"
	"testing"

	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
	"github.com/copilotd/copilotd/tests/harness"
)

// switchWorker holds a Serve stream for one kind, and calls handle for one callback at a time. Stop waits for it to end.
func switchWorker(t *testing.T, d *harness.Daemon, kind v1.CallbackKind, handle func(*v1.Callback)) (stop func()) {
	t.Helper()
	ctx, cancel := context.WithCancel(harness.Context(t))
	stream := harness.Try(d.Client.Serve(ctx)).Must(t)
	open := &v1.Handlers{Kinds: []v1.CallbackKind{kind}, ClientId: "worker"}
	if err := stream.Send(&v1.ServeRequest{Command: &v1.ServeRequest_Open{Open: open}}); err != nil {
		t.Fatal(err)
	}
	harness.Try(stream.Recv()).Must(t)
	var worker sync.WaitGroup
	worker.Go(func() {
		for frame, err := stream.Recv(); err == nil; frame, err = stream.Recv() {
			if callback := frame.GetCallback(); callback != nil {
				handle(callback)
			}
		}
	})
	stop = func() {
		cancel()
		worker.Wait()
	}
	t.Cleanup(stop)
	return stop
}

// switchInbox passes on the callbacks of one kind.
func switchInbox(t *testing.T, d *harness.Daemon, kind v1.CallbackKind) (next func() *v1.Callback) {
	t.Helper()
	ctx, callbacks := harness.Context(t), make(chan *v1.Callback)
	switchWorker(t, d, kind, func(callback *v1.Callback) {
		select {
		case callbacks <- callback:
		case <-ctx.Done():
		}
	})
	return func() *v1.Callback {
		t.Helper()
		select {
		case callback := <-callbacks:
			return callback
		case <-ctx.Done():
			t.Fatalf("gave up waiting for a %v", kind)
			return nil
		}
	}
}

// switchRespond addresses an answer to its callback and gives it by the unary call.
func switchRespond(t *testing.T, d *harness.Daemon, callback *v1.Callback, answer *v1.RespondRequest) harness.Result[*v1.RespondResponse] {
	answer.SessionId, answer.CallbackId, answer.LeaseToken = callback.GetSessionId(), callback.GetCallbackId(), callback.GetLeaseToken()
	return harness.Try(d.Session.Respond(t.Context(), answer))
}

func TestASwitchIsRefusedWithoutWhatItNeeds(t *testing.T) {
	t.Parallel()
	wantRefusedStart(t, nil, []string{"--client-sqlite"}, "needs --client-files")
	wantRefusedStart(t, nil, []string{"--extension-launch"}, "needs --host-access")
}
