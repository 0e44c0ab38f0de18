// Package quota counts what a tenant holds against a limit. It imports nothing of the daemon.
package quota

import "sync/atomic"

// Quota is safe for concurrent use.
type Quota struct {
	limit int64
	used  atomic.Int64
}

// New returns a quota of which used places are taken already. A limit of zero is none.
func New(limit, used int) *Quota {
	q := &Quota{limit: int64(limit)}
	q.used.Store(int64(used))
	return q
}

// Limit is how many places there are.
func (q *Quota) Limit() int { return int(q.limit) }

// Place is one holder's share of a quota: a place, or none. One goroutine uses it.
type Place struct {
	quota *Quota
	held  bool
}

// Place returns a share that holds nothing yet.
func (q *Quota) Place() Place { return Place{quota: q} }

// Take reports whether the place is held, or was free and is held now.
func (p *Place) Take() bool {
	for !p.held {
		used := p.quota.used.Load()
		if p.quota.limit > 0 && used >= p.quota.limit {
			return false
		}
		p.held = p.quota.used.CompareAndSwap(used, used+1)
	}
	return true
}

// Set takes the place whether there is room or not, or gives it up.
func (p *Place) Set(held bool) {
	switch {
	case held && !p.held:
		p.quota.used.Add(1)
	case !held && p.held:
		p.quota.used.Add(-1)
	}
	p.held = held
}

// Adopt becomes the holder of a place that is counted already.
func (p *Place) Adopt() { p.held = true }
