package chaos_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/copilotd/copilotd/mockmodel"
	"github.com/copilotd/copilotd/tests/harness"
)

const (
	// lanes is how many sessions are busy at a time.
	lanes   = 5
	workers = 3
)

// Leases are short, so that a lost worker holds up its session only briefly. On a slow machine a sound worker may lose
// one too, which breaks no rule. Finished sessions are unloaded while others run.
var daemonFlags = []string{"--heartbeat", "200ms", "--lease-grace", "500ms", "--max-loaded-sessions", "8"}

type settings struct {
	seed         uint64
	turns, kills int
}

// run is one workload and its faults. Only the test's goroutine signals processes or fails the test.
type run struct {
	settings
	t      *testing.T
	daemon *harness.Daemon
	record recorder
	// ctx ends with the workload, or with the first error.
	ctx  context.Context
	stop context.CancelCauseFunc

	trap atomic.Pointer[trap]
	// turnsOpen holds an *openTurn for each prompt that its lane still waits for.
	turnsOpen                 sync.Map
	sessionsBegun, turnsEnded atomic.Int64
	callsMade                 atomic.Int64
	faultsDone                atomic.Bool
}

var errFinished = errors.New("the workload has finished")

// play returns once everything has ended and the record is complete.
func play(t *testing.T, s settings) *run {
	t.Helper()
	t.Logf("-seed %d -turns %d -kills %d", s.seed, s.turns, s.kills)
	r := &run{settings: s, t: t}
	r.ctx, r.stop = context.WithCancelCause(t.Context())
	r.daemon = harness.Start(t, harness.StartModel(t, r.respond, mockmodel.WithRecordLimit(0)), daemonFlags...)

	r.work()
	if err := context.Cause(r.ctx); !errors.Is(err, errFinished) {
		for p := range r.turnsOpen.Range {
			r.keepEvidence(p.(prompt).session())
		}
		t.Fatal(err)
	}
	for _, session := range r.record.Sessions {
		session.Stored = storedEntries(r.daemon.Entries(session.ID, nil))
	}
	return r
}

func (r *run) work() {
	var services, clients sync.WaitGroup
	defer services.Wait()
	defer clients.Wait()
	defer r.stop(errFinished)

	r.spawn(&services, r.serveApprovals)
	for i := range workers {
		r.spawn(&services, func() error { return r.serveTools(i) })
	}
	for range lanes {
		r.spawn(&clients, r.driveSessions)
	}
	r.injectFaults()
	r.faultsDone.Store(true)
	clients.Wait()
}

func (r *run) spawn(group *sync.WaitGroup, work func() error) {
	group.Go(func() { r.check(work()) })
}

// check ends the run on an error.
func (r *run) check(err error) {
	if err != nil {
		r.stop(err)
	}
}

// poll tries until an attempt is done or fails.
func poll(ctx context.Context, what string, attempt func(context.Context) (done bool, err error)) error {
	ctx, cancel := context.WithTimeout(ctx, harness.Patience)
	defer cancel()
	pause := time.NewTicker(5 * time.Millisecond)
	defer pause.Stop()
	for ; ctx.Err() == nil; <-pause.C {
		switch done, err := attempt(ctx); {
		case err != nil:
			return fmt.Errorf("%s: %w", what, err)
		case done:
			return nil
		}
	}
	return fmt.Errorf("%s: %w", what, ctx.Err())
}

// retry repeats a call for as long as the contract says that it is worth repeating.
func retry[Request, Response, Option any](ctx context.Context,
	call func(context.Context, Request, ...Option) (Response, error), request Request,
) (response Response, err error) {
	err = poll(ctx, fmt.Sprintf("%T %v", request, request), func(ctx context.Context) (bool, error) {
		if response, err = call(ctx, request); status.Code(err) == codes.Unavailable {
			return false, nil
		}
		return true, err
	})
	return response, err
}

var errCut = errors.New("the stream was cut")

// reconnect runs one stream after another, until one ends in a way that no fault explains or ctx ends.
func reconnect(ctx context.Context, follow func(context.Context) error) error {
	for ctx.Err() == nil {
		stream, cut := context.WithCancel(ctx)
		err := follow(stream)
		cut()
		if ctx.Err() == nil && !errors.Is(err, errCut) && status.Code(err) != codes.Unavailable {
			return err
		}
	}
	return nil
}

// sent drops the error of a send on a stream that has ended. The next receive has the stream's status.
func sent(err error) error {
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
