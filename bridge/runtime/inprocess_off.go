//go:build !inprocess

package runtime

import (
	"context"
	"errors"
)

// errNoInProcess says why this build cannot load a runtime. The loader is left
// out by default because it makes the executable depend on the C library.
var errNoInProcess = errors.New(
	"this copilotd was built without --runtime-transport inprocess: build one with `go build -tags inprocess ./cmd/copilotd`")

func newInProcess(context.Context, PoolConfig) (transport, error) { return nil, errNoInProcess }
