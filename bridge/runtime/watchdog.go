package runtime

import (
	"context"
	"time"
)

const checksPerTimeout = 4

// watch checks a live process for silence, memory and idleness until ctx ends.
//
// It counts checks that found silence and never looks at the clock. A daemon that
// was paused, by a signal or with its machine, wakes to one late check, and the
// runtime has the other three to be heard.
func (pr *process) watch(ctx context.Context, pingDue chan<- struct{}) {
	timeout := pr.pool.config.PingTimeout
	proof := time.After(provenAge)
	check := time.NewTimer(timeout / checksPerTimeout)
	defer check.Stop()
	var mark uint64
	for silent := 0; silent < checksPerTimeout; {
		select {
		case <-ctx.Done():
			return
		case <-proof:
			pr.pool.prove(pr)
			continue
		case <-pr.idle.C:
			pr.pool.expire(pr)
			continue
		case <-check.C:
		}
		if silent++; !pr.meter.silentSince(&mark) {
			silent = 0
		}
		select {
		case pingDue <- struct{}{}:
		default:
		}
		pr.checkMemory()
		check.Reset(timeout / checksPerTimeout)
	}
	pr.kill(&ending{what: "did not answer a ping within " + timeout.String()})
}

// ping gives an idle runtime something to say. Any answer is a sign of life,
// except that it no longer serves.
func (pr *process) ping(ctx context.Context, due <-chan struct{}) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-due:
		}
		// The deadline only makes way for the next ping. Judging is for watch.
		attempt, cancel := context.WithTimeout(ctx, pr.pool.config.PingTimeout/checksPerTimeout)
		err := pr.conn.Call(attempt, "ping", nil, nil)
		cancel()
		if ctx.Err() == nil {
			pr.killIfShutDown(err)
		}
	}
}

// killIfShutDown ends a runtime that something other than the pool shut down,
// and reports whether err showed that.
func (pr *process) killIfShutDown(err error) bool {
	if !isShuttingDown(err) {
		return false
	}
	pr.kill(&ending{what: "shut down unasked"})
	return true
}

func (pr *process) checkMemory() {
	rss := pr.link.RSS()
	pr.rss.Store(rss)
	if rss <= pr.pool.config.MaxMemory || !pr.pool.retire(pr) {
		return
	}
	pr.logger.Info("runtime is over its memory limit and retires", "rss", rss, "limit", pr.pool.config.MaxMemory)
	for _, seat := range pr.seats.all() {
		if !seat.vacated.Load() {
			seat.sink.Retire()
		}
	}
}
