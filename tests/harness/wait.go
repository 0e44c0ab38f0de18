package harness

import (
	"context"
	"testing"
	"time"
)

// Patience bounds every wait. It is far beyond what anything takes, and only turns a hang into a failure.
const Patience = 2 * time.Minute

// Context ends with the test, or after Patience.
func Context(tb testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(tb.Context(), Patience)
	tb.Cleanup(cancel)
	return ctx
}

// Eventually polls until a condition holds.
func Eventually(tb testing.TB, what string, condition func() bool) {
	tb.Helper()
	poll := time.NewTicker(10 * time.Millisecond)
	defer poll.Stop()
	for deadline := time.Now().Add(Patience); !condition(); <-poll.C {
		if time.Now().After(deadline) {
			tb.Fatalf("gave up waiting for %s", what)
		}
	}
}

// Result is the outcome of a call, for a test to unwrap: harness.Try(client.Ping(ctx, request)).Must(t).
type Result[T any] struct {
	value T
	err   error
}

// Try wraps the outcome of a call.
func Try[T any](value T, err error) Result[T] { return Result[T]{value, err} }

// Must returns the value, or fails the test.
func (r Result[T]) Must(tb testing.TB) T {
	tb.Helper()
	if r.err != nil {
		tb.Fatal(r.err)
	}
	return r.value
}
