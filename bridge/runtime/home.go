package runtime

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// homeLockTimeout outlasts the reapers of a daemon that has just been killed.
const homeLockTimeout = 6 * time.Second

const adviceOtherHome = "choose another --data-dir or --runtime-home"

func (c PoolConfig) userDir() string  { return filepath.Join(c.Home, "home") }
func (c PoolConfig) cacheDir() string { return filepath.Join(c.Home, "cache") }
func (c PoolConfig) workDir() string  { return filepath.Join(c.Home, "work") }

// claimHome makes the directories that a runtime is pointed at, and returns the
// lock on them.
func claimHome(ctx context.Context, config PoolConfig) (*os.File, error) {
	for _, dir := range []string{config.userDir(), config.cacheDir(), config.workDir(), config.TempDir} {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return nil, fmt.Errorf("cannot prepare the runtime's home (%w): %s", err, adviceOtherHome)
		}
	}
	return lockHome(ctx, config.Home)
}

// lockHome waits until no runtime of another pool uses home. Reapers share the
// lock, so it outlives a killed daemon for as long as any of its runtimes does,
// and the next daemon cannot resume a session that one of them still writes.
func lockHome(ctx context.Context, home string) (*os.File, error) {
	file, err := os.OpenFile(filepath.Join(home, "copilotd.lock"), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, fmt.Errorf("cannot lock the runtime's home (%w): %s", err, adviceOtherHome)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, homeLockTimeout, errors.New("another daemon's runtimes are using it"))
	defer cancel()
	for err == nil {
		if err = unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); err == nil {
			return file, nil
		}
		if errors.Is(err, unix.EWOULDBLOCK) {
			select {
			case <-time.After(lockPollInterval):
			case <-ctx.Done():
			}
			err = context.Cause(ctx)
		}
	}
	file.Close()
	return nil, fmt.Errorf("cannot lock %s (%w): stop that daemon, or %s", home, err, adviceOtherHome)
}
