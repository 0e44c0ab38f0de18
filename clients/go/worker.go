package copilotd

import (
	"context"
	"errors"
)

// Worker takes the callbacks of all of a tenant's sessions. Workers with the same tool share its calls.
type Worker struct{ listener *listener }

// WorkerOption configures Serve. Every [Handler] is one.
type WorkerOption interface{ applyToWorker(*workerOptions) }

type workerOptions struct{ handlers handlers }

type workerOption func(*workerOptions)

func (f workerOption) applyToWorker(o *workerOptions) { f(o) }

// WithMaxInFlight bounds the tool calls that a worker is given at once. The default is no bound.
func WithMaxInFlight(calls uint32) WorkerOption {
	return workerOption(func(o *workerOptions) { o.handlers.maxInFlight = calls })
}

// Serve returns once the worker is registered. The context bounds only this call, and its values reach the handlers.
func (c *Client) Serve(ctx context.Context, options ...WorkerOption) (*Worker, error) {
	var o workerOptions
	for _, option := range options {
		option.applyToWorker(&o)
	}
	if o.handlers.none() {
		return nil, invalid("a worker needs a handler")
	}
	l, err := c.listen(ctx, &o.handlers, serveTransport(c.service))
	if err != nil {
		return nil, err
	}
	return &Worker{l}, nil
}

// Wait returns nil once the worker or its client has been closed, or else why it cannot go on, such as a revoked token.
// A daemon that is away is no reason: the worker keeps trying.
func (w *Worker) Wait() error {
	<-w.listener.done
	if err := context.Cause(w.listener.alive); !errors.Is(err, errClosed) {
		return err
	}
	return nil
}

// Close cancels the worker's handlers and waits for them, so a handler must not call it.
func (w *Worker) Close() { w.listener.close() }
