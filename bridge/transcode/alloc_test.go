//go:build !race

// The race detector makes sync.Pool drop items at random.

package transcode_test

import (
	"testing"

	"github.com/copilotd/copilotd/bridge/transcode"
)

func TestAppendEventDoesNotAllocate(t *testing.T) {
	for _, text := range []string{deltaEvent, permissionEvent} {
		for _, withDataJSON := range []bool{false, true} {
			event, wire := []byte(text), make([]byte, 0, 1024)
			allocs := testing.AllocsPerRun(100, func() {
				if _, err := transcode.AppendEvent(wire, event, withDataJSON); err != nil {
					t.Fatal(err)
				}
			})
			if allocs != 0 {
				t.Errorf("%v allocations with withDataJSON=%t for %s", allocs, withDataJSON, text)
			}
		}
	}
}
