package runtime

import (
	"context"
	"errors"
	"slices"
)

// CallEach makes a call on every process that is running, to make each drop something that it has cached. It starts
// none, and one that dies meanwhile has no cache left.
func (p *Pool) CallEach(ctx context.Context, method string, params any) error {
	p.mu.Lock()
	running := slices.DeleteFunc(slices.Clone(p.processes), func(pr *process) bool { return pr.phase != live })
	p.mu.Unlock()
	for _, pr := range running {
		if err := pr.Call(ctx, method, params, nil); err != nil && !errors.Is(err, ErrLost) {
			return err
		}
	}
	return nil
}
