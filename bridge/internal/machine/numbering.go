package machine

import (
	"hash/maphash"

	"google.golang.org/protobuf/proto"

	"github.com/copilotd/copilotd/bridge/internal/event"
	"github.com/copilotd/copilotd/bridge/internal/journal"
	"github.com/copilotd/copilotd/bridge/store"
)

// block is how many sequence numbers are reserved by one write. Ephemeral events need no other write, and a crash skips
// the rest of the block, so no number is ever used twice.
const block = 1 << 16

// numbering puts entries in order.
type numbering struct {
	head          uint64
	lastEphemeral uint64
	seen          recentIDs
}

func (m *Machine) append(e *journal.Entry) {
	m.head++
	// The block's last number is never used while it is the last, so that it can stand for a gap after a crash.
	if m.head >= m.header.Reserved {
		header := m.editHeader()
		header.Reserved = m.head + block
		header.LastEphemeral = header.Reserved
	}
	e.Sequence, e.Time = m.head, m.now
	m.out.Entries = append(m.out.Entries, e)
	m.backlog += len(e.Body)
	if e.Ephemeral {
		m.lastEphemeral = m.head
	} else {
		m.out.Batch.Entries = append(m.out.Batch.Entries, &e.Entry)
	}
}

// returnBlock gives back the unused numbers, so that the next machine knows exactly what its readers have missed.
func (m *Machine) returnBlock() {
	header := m.editHeader()
	header.Reserved, header.LastEphemeral = m.head, m.lastEphemeral
}

func (m *Machine) appendEvent(e *event.Event, turnID string) {
	m.append(&journal.Entry{
		Entry:     store.Entry{TurnID: turnID, Kind: store.KindEvent, EventType: e.Type, EventID: e.ID, Body: e.Raw},
		Ephemeral: e.Ephemeral,
	})
}

func (m *Machine) appendMessage(kind store.EntryKind, turnID string, message proto.Message) {
	// Marshal fails only on invalid UTF-8, and every string here has come through a protobuf or JSON decoder.
	body, _ := proto.Marshal(message)
	m.append(&journal.Entry{Entry: store.Entry{TurnID: turnID, Kind: kind, Body: body}})
}

// generation is how many ids are remembered at the least. In a burst the runtime sends events twice, and a copy has been
// seen to trail its original by 29,000 events.
const generation = 1 << 17

// recentIDs remembers event ids in bounded memory, by keeping two generations of their hashes.
type recentIDs struct{ young, old map[uint64]struct{} }

var seed = maphash.MakeSeed()

// add reports whether the id is new. An event without one always is.
func (r *recentIDs) add(id string) bool {
	hash := maphash.String(seed, id)
	_, inYoung := r.young[hash]
	_, inOld := r.old[hash]
	if id != "" && (inYoung || inOld) {
		return false
	}
	if r.young == nil || len(r.young) >= generation {
		r.age()
	}
	r.young[hash] = struct{}{}
	return true
}

func (r *recentIDs) age() { r.young, r.old = map[uint64]struct{}{}, r.young }
