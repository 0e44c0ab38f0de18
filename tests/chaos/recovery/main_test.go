// Package recovery_test interrupts a turn at chosen points, in each way that a process can end, and checks what its client
// and its model see afterwards.
package recovery_test

import (
	"testing"

	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
	"github.com/copilotd/copilotd/tests/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

const (
	toolKind       = v1.CallbackKind_CALLBACK_KIND_TOOL
	permissionKind = v1.CallbackKind_CALLBACK_KIND_PERMISSION
)

// fault is a way for a process to end.
type fault string

const (
	killRuntime fault = "kill runtime"
	killDaemon  fault = "kill daemon"
	stopDaemon  fault = "stop daemon"
)

func (f fault) cause() v1.RecoveryCause {
	if f == killRuntime {
		return v1.RecoveryCause_RECOVERY_CAUSE_RUNTIME_LOST
	}
	return v1.RecoveryCause_RECOVERY_CAUSE_DAEMON_RESTARTED
}

// inject returns once the process is gone and a daemon is serving.
func (f fault) inject(d *harness.Daemon) {
	switch f {
	case killRuntime:
		d.KillRuntimes()
	case killDaemon:
		d.Kill()
		d.Start()
	case stopDaemon:
		d.Stop()
		d.Start()
	}
}

// forEachFault runs a test once for each fault, in parallel.
func forEachFault(t *testing.T, test func(*testing.T, fault)) {
	t.Parallel()
	for _, f := range []fault{killRuntime, killDaemon, stopDaemon} {
		t.Run(string(f), func(t *testing.T) {
			t.Parallel()
			test(t, f)
		})
	}
}
