package runtime

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// homeLockTimeout outlasts the reapers of a daemon that has just been killed.
const homeLockTimeout = 6 * time.Second

const adviceOtherHome = "choose another --data-dir or --runtime-home"

// What the pool makes in a home.
const (
	userName  = "home"
	cacheName = "cache"
	workName  = "work"
	tempName  = "tmp"
	lockName  = "copilotd.lock"
)

func (c PoolConfig) inHome(name string) string { return filepath.Join(c.Home, name) }

// claimHome makes the directories that a runtime is pointed at, and returns the
// lock on them.
func claimHome(ctx context.Context, config PoolConfig) (*os.File, error) {
	unfit := func(err error) error {
		if config.user != nil {
			return fmt.Errorf("--run-as %s: %s cannot be that user's home (%w): %s", config.User, config.Home, err, adviceOtherHome)
		}
		return fmt.Errorf("cannot prepare the runtime's home (%w): %s", err, adviceOtherHome)
	}
	home, err := config.openHome()
	if err != nil {
		return nil, unfit(err)
	}
	defer home.Close()
	lock, err := lockHome(ctx, home)
	if err != nil {
		return nil, err
	}
	if err := config.checkStandingCommands(); err != nil {
		lock.Close()
		return nil, err
	}
	if err := config.furnish(home); err != nil {
		lock.Close()
		return nil, unfit(err)
	}
	return lock, nil
}

func (c PoolConfig) openHome() (*os.Root, error) {
	err := os.MkdirAll(c.Home, 0o700)
	if err == nil && c.user != nil {
		err = cmp.Or(c.checkWayHome(), c.checkHandOver())
	}
	if err != nil {
		return nil, err
	}
	return os.OpenRoot(c.Home)
}

// furnish leaves alone whatever already has one of the names, even a link.
func (c PoolConfig) furnish(home *os.Root) error {
	if err := c.settleOwner(home); err != nil {
		return err
	}
	for _, name := range []string{userName, cacheName, workName, tempName} {
		err := home.Mkdir(name, 0o700)
		if errors.Is(err, fs.ErrExist) {
			err = nil
		}
		if err == nil && c.user != nil {
			err = c.user.takeDir(home, name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// lockHome waits until no runtime of another pool uses home. Reapers share the
// lock, so it outlives a killed daemon for as long as any of its runtimes does,
// and the next daemon cannot resume a session that one of them still writes.
func lockHome(ctx context.Context, home *os.Root) (*os.File, error) {
	file, err := home.OpenFile(lockName, os.O_CREATE|os.O_RDWR, 0o600)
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
	return nil, fmt.Errorf("cannot lock %s (%w): stop that daemon, or %s", home.Name(), err, adviceOtherHome)
}
