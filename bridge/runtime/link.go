package runtime

import (
	"context"
	"io"
	"sync/atomic"
)

// link is a running runtime as its transport presents it: a stream of frames,
// and control over whatever is at the far end. The pool and its supervision know
// runtimes only through it.
type link interface {
	// Close interrupts Read and Write. It may be called more than once.
	io.ReadWriteCloser

	PID() int   // 0 if there is no process to speak of
	RSS() int64 // 0 if unknown

	// Stop asks a runtime that has answered runtime.shutdown to exit, or takes
	// leave of one that is someone else's.
	Stop()

	// Kill ends the runtime without waiting. It is harmless if it has ended.
	Kill()

	// Wait returns when the runtime can no longer touch any session.
	Wait() exit
}

// exit describes the end of a runtime.
type exit struct {
	how    string // completes "the runtime ...", without a path or a secret
	stderr string
}

// transport makes links.
type transport interface {
	// open is bounded by ctx, and the link is not. An error that is an *ending
	// says more than that the launch failed.
	open(ctx context.Context) (link, error)

	// close is called once, after every link has been waited for.
	close() error
}

func newTransport(ctx context.Context, config PoolConfig) (transport, error) {
	switch {
	case config.existing():
		return newRemote(config)
	case config.Transport == TransportInProcess:
		return newInProcess(ctx, config)
	default:
		return newSpawner(ctx, config)
	}
}

// meter is a stream that knows whether its peer is silent.
type meter struct {
	io.ReadWriteCloser
	edges atomic.Uint64 // counts the starts and ends of reads: odd during one
}

func (m *meter) Read(p []byte) (int, error) {
	m.edges.Add(1)
	defer m.edges.Add(1)
	return m.ReadWriteCloser.Read(p)
}

// silentSince reports whether one read has been waiting ever since mark was
// taken, and takes it anew. A reader that is busy elsewhere hears no silence:
// the peer's answer may be lying in the pipe.
func (m *meter) silentSince(mark *uint64) bool {
	before := *mark
	*mark = m.edges.Load()
	return *mark == before && before%2 == 1
}
