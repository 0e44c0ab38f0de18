package runtime

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/copilotd/copilotd/bridge/runtime/internal/proctree"
)

// homeLockTimeout outlasts the reapers of a daemon that has just been killed.
const homeLockTimeout = 6 * time.Second

// RunReaper must be the first call of main, and of TestMain, in a program that
// uses a [Pool]. It returns at once, unless this process is the copy of the
// program that watches over one runtime: that copy ends the runtime and all it
// started when either the runtime or the daemon dies, and never returns.
func RunReaper() { proctree.RunReaper() }

// stdio is the transport that runs each runtime as a child process and talks to
// it on its standard input and output.
type stdio struct{ command proctree.Command }

func newStdio(ctx context.Context, config PoolConfig) (*stdio, error) {
	command, err := newCommand(config)
	if err != nil {
		return nil, err
	}
	if command.Hold, err = lockHome(ctx, config.Home); err != nil {
		return nil, err
	}
	return &stdio{command}, nil
}

// newCommand also makes the directories that the command refers to.
func newCommand(config PoolConfig) (proctree.Command, error) {
	var (
		user  = filepath.Join(config.Home, "home")
		cache = filepath.Join(config.Home, "cache")
		work  = filepath.Join(config.Home, "work")
	)
	for _, dir := range []string{user, cache, work, config.TempDir} {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return proctree.Command{}, fmt.Errorf("cannot prepare the runtime's home (%w): choose a writable --data-dir", err)
		}
	}
	command := proctree.Command{
		Path: config.Path,
		Args: []string{"--headless", "--no-auto-update", "--stdio", "--no-auto-login"},
		Dir:  work,
		Env: slices.Concat(inheritedEnv(os.Environ()), []string{
			"COPILOT_HOME=" + config.Home,
			"COPILOT_CACHE_HOME=" + cache,
			"COPILOT_DISABLE_KEYTAR=1",
			"HOME=" + user,
			"XDG_CACHE_HOME=" + cache,
			"TMPDIR=" + config.TempDir,
		}, config.Env),
	}
	if isScript(config.Path) {
		node, err := exec.LookPath("node")
		if err != nil {
			return command, fmt.Errorf("%s needs node, which is not on PATH: install Node.js, or %s", config.Path, adviceOwnRuntime)
		}
		command.Path, command.Args = node, slices.Insert(command.Args, 0, config.Path)
	}
	return command, nil
}

// lockHome waits until no runtime of another pool uses home. Reapers share the
// lock, so it outlives a killed daemon for as long as any of its runtimes does,
// and the next daemon cannot resume a session that one of them still writes.
func lockHome(ctx context.Context, home string) (*os.File, error) {
	file, err := os.OpenFile(filepath.Join(home, "copilotd.lock"), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, fmt.Errorf("cannot lock the runtime's home (%w): choose a writable --data-dir", err)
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
	return nil, fmt.Errorf("cannot lock %s (%w): stop that daemon, or choose another --data-dir", home, err)
}

func (s *stdio) open() (link, error) {
	child := &child{}
	command := s.command
	command.Stderr = &child.stderr
	var err error
	if child.tree, err = proctree.Start(command); err != nil {
		return nil, err
	}
	return child, nil
}

func (s *stdio) close() error { return s.command.Hold.Close() }

// child is a link to a child process.
type child struct {
	tree   *proctree.Tree
	stderr tail
}

func (c *child) Read(p []byte) (int, error)  { return c.tree.Stdout.Read(p) }
func (c *child) Write(p []byte) (int, error) { return c.tree.Stdin.Write(p) }
func (c *child) Close() error                { return errors.Join(c.tree.Stdin.Close(), c.tree.Stdout.Close()) }

func (c *child) PID() int   { return c.tree.PID }
func (c *child) RSS() int64 { return c.tree.RSS() }
func (c *child) Stop()      { _ = c.tree.Stdin.Close() }
func (c *child) Kill()      { c.tree.Kill() }

func (c *child) Wait() exit {
	how := c.tree.Wait()
	return exit{how: how, stderr: c.stderr.String()}
}
