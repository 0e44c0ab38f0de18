package runtime

import (
	"maps"
	"slices"
	"time"
)

// This file holds what a process reports to its pool, in the order of its life.

// admit opens a process for sessions.
func (p *Pool) admit(pr *process, hello greeting) {
	pr.logger.Info("runtime started", "version", hello.Version)
	if hello.Version != Version {
		pr.logger.Warn("runtime is not the tested release", "version", hello.Version, "tested", Version)
	}
	p.update(func() {
		pr.phase, p.hello, p.opened = live, hello, true
		p.recovering = p.recovering && pr.isolated
	})
}

// prove ends the streak of failures, because a shared process works.
func (p *Pool) prove(pr *process) {
	p.update(func() {
		if !pr.isolated && !pr.leaving() {
			pr.proven, p.streak = true, 0
			p.endBackoff()
		}
	})
}

// expire ends the wait of a process that has had no work for the idle timeout.
// That it lasted shows that runtimes work, as no later process may be there to.
func (p *Pool) expire(pr *process) {
	p.update(func() {
		if pr.serving() && pr.expired() {
			p.streak, p.recovering = 0, false
			p.endBackoff()
		}
	})
}

// retire closes a process to new sessions, and reports whether that is news. One
// that has never held a session is as small as its replacement would be.
func (p *Pool) retire(pr *process) (news bool) {
	p.update(func() {
		news = pr.used && !pr.retiring
		pr.retiring = pr.used
	})
	return news
}

// condemn takes a process out of service while it is being killed.
func (p *Pool) condemn(pr *process) {
	p.update(func() { pr.phase = dying })
}

// bury forgets a process that is gone and silent, and then tells its sessions,
// which may ask for a new seat from within Lost.
func (p *Pool) bury(pr *process) {
	var failed, opened bool
	var streak streak
	p.update(func() {
		pr.phase = dying
		p.processes = slices.DeleteFunc(p.processes, func(other *process) bool { return other == pr })
		maps.DeleteFunc(p.claims, func(_ string, holder *process) bool { return holder == pr })
		if failed = pr.end.fault != faultNone && !pr.dismissed() && !p.closed; failed {
			p.recordFailure(pr)
		}
		opened, streak = p.opened, p.streak
	})
	switch {
	case !opened: // NewPool returns the failure
	case failed:
		pr.logFailure(streak)
	default:
		pr.logger.Info("runtime stopped", "reason", pr.end.Error())
	}
	for _, seat := range pr.seats.all() {
		if seat.vacated.CompareAndSwap(false, true) {
			seat.sink.Lost(pr.end)
		}
	}
}

func (pr *process) logFailure(s streak) {
	pr.logger.Error("runtime failed", "reason", pr.end.Error(), "detail", pr.end.detail,
		"sessions", pr.seats.count(), "stderr", pr.stderr)
	if s.crashLoop() && !pr.isolated {
		pr.logger.Error("runtime is in a crash loop", "failures", int(s), "retry_in", s.backoff(pr.pool.config))
	}
}

// The caller holds p.mu in the functions below.

func (p *Pool) recordFailure(pr *process) {
	p.restarts++
	p.lastFailure = pr.end.Error()
	p.recovering = p.recovering || !pr.isolated
	if pr.isolated || pr.end.fault != faultRuntime {
		return
	}
	// Several sound processes that die together are one mishap, not a streak.
	if pr.proven {
		p.streak = 0
	}
	p.streak++
	p.beginBackoff(p.streak.backoff(p.config))
}

func (p *Pool) beginBackoff(pause time.Duration) {
	p.endBackoff()
	if pause == 0 {
		return
	}
	var timer *time.Timer
	p.goroutines.Add(1)
	timer = time.AfterFunc(pause, func() {
		defer p.goroutines.Done()
		p.update(func() {
			if p.retry == timer {
				p.retry = nil
			}
		})
	})
	p.retry = timer
}

func (p *Pool) endBackoff() {
	if p.retry != nil && p.retry.Stop() {
		p.goroutines.Done()
	}
	p.retry = nil
}
