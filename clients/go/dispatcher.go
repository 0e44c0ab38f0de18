package copilotd

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"go.opentelemetry.io/otel/propagation"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
)

// minLease keeps a clock that runs ahead of the daemon's from asking for no time at all.
const minLease = 2 * time.Second

// dispatcher runs each callback once, however often it is offered. It answers and extends by unary calls, which need no
// stream.
type dispatcher struct {
	ctx        context.Context
	client     *Client
	handlers   *handlers
	goroutines sync.WaitGroup

	mu sync.Mutex
	// jobs are the callbacks that are not known to have closed. The daemon tells of each that closes while a stream is
	// open, and recheck finds the rest, which bounds them.
	jobs map[ref]*job
}

type ref struct{ session, callback string }

// job is a callback that has been offered.
type job struct {
	ref
	cancel context.CancelFunc
	// offered is signalled when the callback is offered again.
	offered chan struct{}
	// token and deadline are those of the latest offer. The dispatcher's mutex guards them.
	token    string
	deadline time.Time
}

func newDispatcher(ctx context.Context, client *Client, h *handlers) *dispatcher {
	return &dispatcher{ctx: ctx, client: client, handlers: h, jobs: map[ref]*job{}}
}

func (d *dispatcher) offer(callback *v1.Callback) {
	d.mu.Lock()
	defer d.mu.Unlock()
	key := ref{callback.GetSessionId(), callback.GetCallbackId()}
	j := d.jobs[key]
	if j == nil {
		ctx, cancel := context.WithCancel(d.ctx)
		j = &job{ref: key, cancel: cancel, offered: make(chan struct{}, 1)}
		d.jobs[key] = j
		d.goroutines.Go(func() { d.work(ctx, j, callback) })
	} else {
		select {
		case j.offered <- struct{}{}:
		default:
		}
	}
	j.token, j.deadline = callback.GetLeaseToken(), callback.GetDeadline().AsTime()
}

func (d *dispatcher) lease(j *job) (token string, deadline time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return j.token, j.deadline
}

// forget cancels a callback that has closed.
func (d *dispatcher) forget(key ref) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if j := d.jobs[key]; j != nil {
		j.cancel()
		delete(d.jobs, key)
	}
}

// recheck follows a reconnect, and forgets the callbacks that closed while there was no stream.
func (d *dispatcher) recheck() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for key := range d.jobs {
		d.goroutines.Go(func() {
			state, err := call(d.ctx, d.client, d.client.sessions.GetCallback, &v1.GetCallbackRequest{SessionId: key.session, CallbackId: key.callback})
			if state.GetClosed() != nil || err != nil && asError(err).Code == codes.NotFound {
				d.forget(key)
			}
		})
	}
}

// work keeps the answer until the callback has closed, in case it is offered again.
func (d *dispatcher) work(ctx context.Context, j *job, callback *v1.Callback) {
	leased, release := context.WithCancel(ctx)
	defer release()
	if callback.GetLeaseToken() != "" {
		d.goroutines.Go(func() { d.keepLease(leased, j) })
	}
	answer := d.run(ctx, callback)
	for ctx.Err() == nil {
		if !d.deliver(ctx, j, answer) {
			continue
		}
		release()
		select {
		case <-j.offered:
		case <-ctx.Done():
		}
	}
}

func (d *dispatcher) run(ctx context.Context, callback *v1.Callback) (answer *v1.RespondRequest) {
	defer func() {
		if value := recover(); value != nil {
			answer = failure(fmt.Sprint("the handler panicked: ", value))
		}
	}()
	token := callback.GetLeaseToken()
	if err := d.client.complete(ctx, callback.GetSessionId(), callback); err != nil {
		return failure(err.Error())
	}
	callback.LeaseToken = token
	trace := propagation.MapCarrier{"traceparent": callback.GetTraceparent(), "tracestate": callback.GetTracestate()}
	ctx = propagation.TraceContext{}.Extract(context.WithValue(ctx, callbackKey{}, callback), trace)
	answer, err := d.handlers.respond(ctx, callback)
	if err != nil {
		return failure(err.Error())
	}
	// A message that cannot be encoded, as for invalid UTF-8, would otherwise look like a broken connection.
	if _, err := proto.Marshal(answer); err != nil {
		return failure(err.Error())
	}
	return answer
}

func failure(text string) *v1.RespondRequest {
	return &v1.RespondRequest{Answer: &v1.RespondRequest_Error{Error: strings.ToValidUTF8(text, "\uFFFD")}}
}

// deliver reports false if the daemon could not be reached.
func (d *dispatcher) deliver(ctx context.Context, j *job, answer *v1.RespondRequest) bool {
	refusal := d.respond(ctx, j, answer)
	switch {
	case refusal == nil:
	case refusal.Code == codes.InvalidArgument, refusal.Code == codes.PermissionDenied, refusal.Code == codes.ResourceExhausted:
		// The callback is still pending, and would wait for its deadline.
		refusal = d.respond(ctx, j, failure(refusal.Message))
	}
	return refusal == nil || !refusal.transient()
}

func (d *dispatcher) respond(ctx context.Context, j *job, answer *v1.RespondRequest) *Error {
	_, err := retry(ctx, d.client, func(ctx context.Context) (*v1.RespondResponse, error) {
		token, _ := d.lease(j)
		return d.client.sessions.Respond(ctx, &v1.RespondRequest{SessionId: j.session, CallbackId: j.callback, LeaseToken: token, Answer: answer.GetAnswer()})
	})
	if err != nil {
		return asError(err)
	}
	return nil
}

// keepLease asks, halfway to each deadline, for as much time again as the work was first given.
func (d *dispatcher) keepLease(ctx context.Context, j *job) {
	_, deadline := d.lease(j)
	window := min(max(time.Until(deadline), minLease), 24*time.Hour)
	ticker := time.NewTicker(window / 2)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		token, _ := d.lease(j)
		_, err := call(ctx, d.client, d.client.sessions.Extend, &v1.ExtendRequest{
			SessionId: j.session, CallbackId: j.callback, LeaseToken: token, Duration: durationpb.New(window),
		})
		if err == nil {
			continue
		}
		code := asError(err).Code
		if latest, _ := d.lease(j); latest == token && (code == codes.FailedPrecondition || code == codes.NotFound) {
			d.forget(j.ref)
			return
		}
	}
}
