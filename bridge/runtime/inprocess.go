//go:build inprocess

package runtime

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/copilotd/copilotd/bridge/runtime/internal/native"
)

// errNoInProcess is nil, because this build can load a runtime.
var errNoInProcess error

const libraryName = "runtime.node"

// inProcess is the transport that runs the runtime inside this process. To the
// pool each host that the library starts is a process.
type inProcess struct {
	library *native.Library
	args    []string
	lock    *os.File

	// wedged is set once a host has failed to end. Nothing can kill it, and a
	// second one might write the same sessions' files.
	wedged atomic.Bool
	hosts  sync.WaitGroup
}

func newInProcess(ctx context.Context, config PoolConfig) (transport, error) {
	path, err := findLibrary(config.Path)
	if err != nil {
		return nil, err
	}
	t := &inProcess{args: config.arguments()}
	if t.lock, err = claimHome(ctx, config); err != nil {
		return nil, err
	}
	if t.library, err = native.Load(path, config.WorkDir, config.environment(os.Environ())); err != nil {
		t.lock.Close()
		return nil, fmt.Errorf("cannot load %s (%w): use --runtime-transport stdio", path, err)
	}
	config.concealDaemon() // the C library no longer uses the environment that this blanks
	return t, nil
}

func findLibrary(executable string) (string, error) {
	resolved, err := filepath.EvalSymlinks(executable)
	path := filepath.Join(filepath.Dir(resolved), libraryName)
	if err == nil {
		_, err = os.Stat(path)
	}
	if err != nil {
		return "", fmt.Errorf("--runtime-transport inprocess needs %s beside %s: "+
			"use the runtime that `copilotd runtime install` provides", libraryName, executable)
	}
	return path, nil
}

func (t *inProcess) open(ctx context.Context) (link, error) {
	if t.wedged.Load() {
		return nil, &ending{what: "is stuck inside the daemon, which has to be restarted"}
	}
	h := &hosted{transport: t, stop: make(chan struct{}), ended: make(chan struct{})}
	var output *io.PipeWriter
	h.PipeReader, output = io.Pipe()
	started := make(chan error, 1)
	t.hosts.Go(func() { h.run(output, started) })
	var err error
	select {
	case err = <-started:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		h.Kill()
		h.Wait()
		return nil, err
	}
	return h, nil
}

// close leaves a wedged host, and its lock, to the end of the process: a
// goroutine cannot be recalled from foreign code.
func (t *inProcess) close() error {
	if t.wedged.Load() {
		return errors.New("the runtime is still running inside the daemon")
	}
	t.hosts.Wait()
	return t.lock.Close()
}

// hosted is a link to one host of the library. The goroutine in run owns it.
type hosted struct {
	*io.PipeReader
	transport *inProcess
	host      *native.Host // written before the start is reported

	stopOnce    sync.Once
	stop, ended chan struct{}
}

func (h *hosted) run(output *io.PipeWriter, started chan<- error) {
	defer close(h.ended)
	defer output.Close()
	var err error
	h.host, err = h.transport.library.Start(h.transport.args, output)
	if started <- err; err == nil {
		<-h.stop
		h.host.Close()
	}
}

func (h *hosted) Write(p []byte) (int, error) { return h.host.Write(p) }

func (*hosted) PID() int { return 0 }

// RSS is unknown, since the runtime's memory cannot be told from the daemon's.
func (*hosted) RSS() int64 { return 0 }

func (h *hosted) Stop() { h.stopOnce.Do(func() { close(h.stop) }) }

func (h *hosted) Kill() {
	_ = h.Close() // frees a thread of the runtime that waits to be read
	h.Stop()
}

func (h *hosted) Wait() exit {
	<-h.stop
	select {
	case <-h.ended:
		return exit{how: "was shut down"}
	case <-time.After(stopTimeout):
		h.transport.wedged.Store(true)
		return exit{how: "could not be shut down"}
	}
}
