package auth

import (
	"context"
	"slices"
	"time"

	"github.com/copilotd/copilotd/bridge/access"
	"github.com/copilotd/copilotd/bridge/fault"
)

// call is one that may still be open. Hearing of its end would cost a goroutine, so ended ones are swept up in batches.
type call struct {
	ctx       context.Context
	revoke    func(error)
	proof     *proof
	principal access.Principal
	expires   time.Time
}

// sweepInterval is how long an ended call can stay recorded.
const sweepInterval = time.Second

// track needs mu.
func (a *Authenticator) track(c call, now time.Time) {
	a.calls = append(a.calls, c)
	a.sweepBy(earliest(c.expires, now.Add(sweepInterval)), now)
}

// sweepBy needs mu.
func (a *Authenticator) sweepBy(due, now time.Time) {
	if a.due.IsZero() || due.Before(a.due) {
		a.due = due
		a.sweeper.Reset(due.Sub(now))
	}
}

// Reload replaces the principals, and ends each open call that would not be the same principal's now.
func (a *Authenticator) Reload(directory *Directory) {
	a.mu.Lock()
	a.directory.Store(directory)
	a.mu.Unlock()
	a.Recheck()
}

// Recheck judges the open calls again, as it must after the client authorities have changed.
func (a *Authenticator) Recheck() { a.sweep(true) }

// sweep forgets the calls that have ended, and ends those that have expired or, if asked, would now be judged otherwise.
func (a *Authenticator) sweep(rejudge bool) {
	var revocations []func()
	a.mu.Lock()
	now := time.Now()
	due := now.Add(sweepInterval)
	for i := range a.calls {
		c := &a.calls[i]
		if c.ctx.Err() != nil {
			c.proof = nil
		} else if err := a.review(c, rejudge, now); err != nil {
			c.proof = nil
			revoke := c.revoke
			revocations = append(revocations, func() { revoke(err) })
		} else {
			due = earliest(due, c.expires)
		}
	}
	a.calls, a.due = slices.DeleteFunc(a.calls, func(c call) bool { return c.proof == nil }), time.Time{}
	if len(a.calls) > 0 {
		a.sweepBy(due, now)
	}
	a.mu.Unlock()
	for _, revoke := range revocations {
		revoke()
	}
}

// review says why a call must end, if it must.
func (a *Authenticator) review(c *call, rejudge bool, now time.Time) error {
	if !rejudge && !hasPassed(c.expires, now) {
		return nil
	}
	principal, expires, err := a.judge(c.proof, now)
	switch {
	case hasPassed(expires, now):
		return err
	case err != nil:
		return fault.Unauthenticated.Wrap(err, "the credential has been revoked")
	case principal != c.principal:
		return fault.Unauthenticated.New("the caller's name, roles or tenant have changed: call again")
	}
	c.expires = expires
	return nil
}
