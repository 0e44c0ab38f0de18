package runtime

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/go-json-experiment/json/jsontext"
)

// Sink receives what a process has to say to one session. No lock of the pool is
// held during its calls, and they may begin before Acquire has returned.
type Sink interface {
	// Event receives the event object of each session.event notification, in
	// order. The bytes are valid only during the call and are not validated. It
	// runs on the goroutine that reads for every session of the process, so it
	// must be quick and must not wait for Call or Kill.
	Event(event []byte)

	// Request answers a request that names the session, on a goroutine of its
	// own. It must return when ctx ends, which it does when the runtime withdraws
	// the request or is lost, but not on Release.
	Request(ctx context.Context, method string, params jsontext.Value) (any, error)

	// Lost reports that the process is gone, with a cause that matches [ErrLost].
	// It comes once, after the last Event, when the process can no longer write
	// to the session's files. It gives up the seat. Of Lost and Release only the
	// first to claim the seat takes effect, and Release does not wait for a Lost
	// that came first. The process's other sessions wait for it to return.
	Lost(cause error)

	// Retire asks for the seat to be released when the session is next idle,
	// because the process is over its memory limit. It must not block.
	Retire()
}

// Seat is the place of one session in one process. Its methods are safe for
// concurrent use.
type Seat struct {
	process   *process
	sessionID string
	sink      Sink
	vacated   atomic.Bool // by Release or by Lost, whichever is first
}

// Call calls the runtime, as [jsonrpc.Conn.Call] does. The error matches
// [ErrLost] if the seat has been released or the process is gone: really gone,
// so that the session may be loaded in another one.
func (s *Seat) Call(ctx context.Context, method string, params, result any) error {
	if s.vacated.Load() {
		return fmt.Errorf("%s: %w", method, s.whyVacated())
	}
	return s.process.Call(ctx, method, params, result)
}

func (s *Seat) whyVacated() error {
	select {
	case <-s.process.gone:
		return s.process.end
	default:
		return &ending{what: "no longer has a seat for this session"}
	}
}

// Healthy reports that a turn has finished here, which shows that runtimes work
// and resets the backoff.
func (s *Seat) Healthy() { s.process.pool.prove(s.process) }

// Kill ends the process, for a session that cannot be got out of it any other
// way, and returns when it is gone. Every session in it is lost, with an error
// that wraps cause. The runtime is not to blame, so the backoff does not grow.
// After Release it does nothing.
func (s *Seat) Kill(cause error) {
	if s.vacated.Load() {
		return
	}
	s.process.kill(&ending{what: "was killed to free a session", detail: cause, fault: faultSession})
	<-s.process.gone
}

// Release gives up the seat of a session that has been detached. It may be
// called more than once, and does not wait for calls of the Sink in flight.
func (s *Seat) Release() {
	if s.vacated.CompareAndSwap(false, true) {
		s.process.pool.vacate(s)
	}
}
