package runtime

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"strings"
	"time"
)

// PoolConfig configures a [Pool]. Only Path and Home are required.
type PoolConfig struct {
	// Path is the runtime's executable, as [Locator.Find] returns it.
	Path string

	// Home is the runtime's data directory, COPILOT_HOME. Its HOME, cache and
	// working directory are inside it. One pool at a time can use it.
	Home string

	// TempDir is the runtime's TMPDIR. The default is tmp in Home.
	TempDir string

	// Env holds KEY=VALUE entries that add to, or replace, the runtime's
	// environment. The agent's shells can read them.
	Env []string

	// SessionsPerProcess is the number of seats in a shared process. The default
	// is 64.
	SessionsPerProcess int

	// MaxIsolated limits the processes that serve a single session. The default
	// is 8.
	MaxIsolated int

	// MaxMemory is the resident size, in bytes, above which a process retires.
	// The default is 2 GiB.
	MaxMemory int64

	// PingTimeout is how long a process may leave a ping unanswered and send
	// nothing else. Pings and memory checks run at a quarter of it. The default
	// is 20 seconds.
	PingTimeout time.Duration

	// Setup, if not nil, runs after the handshake on every new process, before any
	// session is seated there. Its failure fails that start.
	Setup func(ctx context.Context, call func(ctx context.Context, method string, params, result any) error) error

	// Tenant, if not nil, receives what is for no seated session.
	Tenant TenantSink

	// TelemetryForwarding asks the runtime for gitHubTelemetry.event notifications.
	TelemetryForwarding bool

	// Logger receives starts, stops and crash reports. Nil discards them.
	Logger *slog.Logger
}

func (c PoolConfig) validate() error {
	if c.Path == "" || c.Home == "" {
		return errors.New("a runtime pool needs a Path and a Home")
	}
	if c.SessionsPerProcess < 0 || c.MaxIsolated < 0 || c.MaxMemory < 0 || c.PingTimeout < 0 {
		return errors.New("a limit of the runtime pool is negative: give a positive one, or 0 for the default")
	}
	for i, entry := range c.Env {
		if strings.IndexByte(entry, '=') < 1 {
			return fmt.Errorf("entry %d of the runtime's environment is not of the form KEY=VALUE", i+1)
		}
	}
	return nil
}

// complete validates the configuration and fills in the defaults.
func (c PoolConfig) complete() (PoolConfig, error) {
	err := c.validate()
	c.TempDir = cmp.Or(c.TempDir, filepath.Join(c.Home, "tmp"))
	c.SessionsPerProcess = cmp.Or(c.SessionsPerProcess, 64)
	c.MaxIsolated = cmp.Or(c.MaxIsolated, 8)
	c.MaxMemory = cmp.Or(c.MaxMemory, 2<<30)
	c.PingTimeout = cmp.Or(c.PingTimeout, 20*time.Second)
	c.Logger = cmp.Or(c.Logger, slog.New(slog.DiscardHandler))
	// The runtime has another working directory than the daemon.
	for _, path := range []*string{&c.Path, &c.Home, &c.TempDir} {
		if err == nil {
			*path, err = filepath.Abs(*path)
		}
	}
	return c, err
}
