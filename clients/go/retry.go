package copilotd

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
)

const (
	firstPause = 50 * time.Millisecond
	maxPause   = 2 * time.Second

	// missedHeartbeats is how many intervals a stream may be silent.
	missedHeartbeats = 3
	// usualHeartbeat stands in for the daemon's interval until a stream has told it.
	usualHeartbeat = 15 * time.Second
)

// retrier paces the attempts at one call or stream.
type retrier struct {
	options *clientOptions
	// endless is for an established stream of callbacks, which has no caller to report to.
	endless bool
	// established says that the stream has been open, and fresh that no attempt has failed since it last was.
	established, fresh bool

	pause        time.Duration
	failingSince time.Time
}

func (r *retrier) progress() {
	r.established, r.fresh, r.pause, r.failingSince = true, true, 0, time.Time{}
}

// wait returns nil once it is time for another attempt, or the error to give up with.
func (r *retrier) wait(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return contextError(ctx)
	}
	failure := asError(err)
	if r.failingSince.IsZero() {
		r.failingSince = time.Now()
	}
	if !r.worthRetrying(failure) || !r.endless && time.Since(r.failingSince) >= r.options.patience {
		return failure
	}
	r.fresh, r.pause = false, min(max(2*r.pause, firstPause), maxPause)
	timer := time.NewTimer(max(r.pause/2+rand.N(r.pause/2), failure.RetryAfter))
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return contextError(ctx)
	}
}

func (r *retrier) worthRetrying(failure *Error) bool {
	switch failure.Code {
	case codes.Unauthenticated:
		return r.fresh && r.options.refreshes
	case codes.ResourceExhausted:
		// A quota must not lose what was accepted.
		return r.established && failure.fromDaemon
	default:
		return failure.transient()
	}
}

// contextError tells the end of a client or a session from that of the caller's own context.
func contextError(ctx context.Context) error {
	if own, ok := errors.AsType[*Error](context.Cause(ctx)); ok {
		return own
	}
	return ctx.Err()
}

// retry runs something that is safe to repeat.
func retry[T any](ctx context.Context, c *Client, attempt func(context.Context) (T, error)) (T, error) {
	ctx, cancel := within(ctx, c.alive)
	defer cancel()
	for r := (retrier{options: &c.options}); ; {
		result, err := attempt(ctx)
		if err == nil {
			return result, nil
		}
		if err = r.wait(ctx, err); err != nil {
			return result, err
		}
	}
}

// call is retry for a unary method.
func call[Q, R any](ctx context.Context, c *Client, method func(context.Context, Q, ...grpc.CallOption) (R, error), request Q) (R, error) {
	return retry(ctx, c, func(ctx context.Context) (R, error) { return method(ctx, request) })
}

// receiver reads a stream, and ends it if a frame takes too long. Time between reads does not count.
type receiver[T any] struct {
	ctx      context.Context
	recv     func() (T, error)
	interval time.Duration
	alarm    *time.Timer
}

// newReceiver returns the context to open the stream with, and the function that ends it.
func newReceiver[T any](ctx context.Context) (*receiver[T], func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	r := &receiver[T]{ctx: ctx, interval: usualHeartbeat}
	r.alarm = time.AfterFunc(missedHeartbeats*r.interval, func() { cancel(errSilent) })
	return r, func() {
		r.alarm.Stop()
		cancel(nil)
	}
}

func (r *receiver[T]) next() (T, error) {
	r.alarm.Reset(missedHeartbeats * r.interval)
	frame, err := r.recv()
	r.alarm.Stop()
	if err != nil && r.ctx.Err() != nil {
		err = contextError(r.ctx)
	}
	return frame, err
}
