package e2e_test

import (
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
	"github.com/copilotd/copilotd/mockmodel"
	"github.com/copilotd/copilotd/tests/harness"
)

type lifecycleWatch struct {
	v1.ClientService_WatchLifecycleClient
	t      *testing.T
	opened *v1.LifecycleOpened
}

func watchLifecycle(t *testing.T, d *harness.Daemon) lifecycleWatch {
	t.Helper()
	stream := harness.Try(d.Client.WatchLifecycle(harness.Context(t), &v1.WatchLifecycleRequest{})).Must(t)
	first := harness.Try(stream.Recv()).Must(t)
	if first.GetOpened() == nil {
		t.Fatalf("the first frame is %v", first)
	}
	return lifecycleWatch{stream, t, first.GetOpened()}
}

// next skips heartbeats.
func (w lifecycleWatch) next() *v1.WatchLifecycleResponse {
	w.t.Helper()
	for {
		if frame := harness.Try(w.Recv()).Must(w.t); frame.GetHeartbeat() == nil {
			return frame
		}
	}
}

func TestALifecycleWatchBeatsAndIsToldOfAShutdown(t *testing.T) {
	t.Parallel()
	d := harness.Start(t, harness.StartModel(t, mockmodel.Default()), "--heartbeat", "50ms")
	w := watchLifecycle(t, d)
	if frame := harness.Try(w.Recv()).Must(t); frame.GetHeartbeat() == nil || w.opened.GetHeartbeatInterval().AsDuration() != 50*time.Millisecond {
		t.Errorf("%v is followed by %v", w.opened, frame)
	}
	d.Signal(syscall.SIGTERM)
	if frame := w.next(); frame.GetDraining() == nil {
		t.Errorf("the last frame is %v", frame)
	}
	harness.Try(w.Recv()).Refused(t, codes.Unavailable, v1.ErrorReason_ERROR_REASON_DRAINING)
	if code := d.Wait(); code != 0 {
		t.Errorf("the daemon exited with %d", code)
	}
}
