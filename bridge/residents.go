package bridge

import (
	"container/list"
	"sync"

	"github.com/copilotd/copilotd/bridge/internal/callback"
)

// standing is how a session counts toward the cap on loaded ones.
type standing int

const (
	notLoaded standing = iota
	loadedBusy
	loadedIdle
	// evicted has been asked to leave, and must say again where it stands.
	evicted
)

// residents keeps the number of loaded sessions within a cap, by evicting those that have been idle longest.
type residents struct {
	limit int

	mu sync.Mutex
	// loaded maps a session's id to its place in idle, which is nil while it is busy.
	loaded map[string]*list.Element
	idle   list.List
}

func (r *residents) update(s *session, now standing) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.loaded == nil {
		r.loaded = map[string]*list.Element{}
	}
	r.remove(s)
	switch now {
	case loadedBusy:
		r.loaded[s.key.ID] = nil
	case loadedIdle:
		r.loaded[s.key.ID] = r.idle.PushBack(s)
	}
	for len(r.loaded) > r.limit && r.idle.Len() > 0 {
		oldest := r.idle.Front().Value.(*session)
		r.remove(oldest)
		oldest.evict.Store(true)
		callback.Signal(oldest.poke)
	}
}

func (r *residents) remove(s *session) {
	if place := r.loaded[s.key.ID]; place != nil {
		r.idle.Remove(place)
	}
	delete(r.loaded, s.key.ID)
}

func (r *residents) has(id string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	_, ok := r.loaded[id]
	return ok
}
