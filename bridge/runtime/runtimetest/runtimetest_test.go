package runtimetest_test

import (
	"os/exec"
	"testing"

	"github.com/copilotd/copilotd/bridge/runtime/runtimetest"
)

func TestPathIsExecutable(t *testing.T) {
	if _, err := exec.LookPath(runtimetest.Path(t)); err != nil {
		t.Error(err)
	}
}
