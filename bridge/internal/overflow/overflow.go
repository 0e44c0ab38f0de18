// Package overflow keeps messages within a stock gRPC client's receive limit, and names what it leaves out so that the
// whole can be read again. It imports only generated code.
package overflow

import (
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
)

const (
	// Limit is the largest entry, turn or callback that is sent whole.
	Limit = 3 << 20
	// Budget is the size at which a batch or a page takes no further item. With one more item of up to Limit, and the
	// envelope, it stays below 4 MiB.
	Budget = 768 << 10
	// largeField is the first size above which fields are left out.
	largeField = 64 << 10
	// smallField is the size of fields that always stay, such as ids and types.
	smallField = 256
)

// Kind is the type of message that an ID stands for.
type Kind string

// The kinds. An entry is read again as the reader saw it, with or without its events' data_json.
const (
	KindEntry     Kind = "entry"
	KindEntryJSON Kind = "entry-json"
	KindTurn      Kind = "turn"
	KindCallback  Kind = "callback"
)

// ID names a message within a session. It refers to the stored original, so an overflow costs no space and never expires.
type ID struct {
	Kind Kind
	Key  string
}

// EntryID names an entry.
func EntryID(sequence uint64, withDataJSON bool) ID {
	id := ID{KindEntry, strconv.FormatUint(sequence, 10)}
	if withDataJSON {
		id.Kind = KindEntryJSON
	}
	return id
}

// ParseID is the inverse of String. Text that is no ID gives an unknown kind.
func ParseID(text string) ID {
	kind, key, _ := strings.Cut(text, "/")
	return ID{Kind(kind), key}
}

func (id ID) String() string { return string(id.Kind) + "/" + id.Key }

// Turn returns the turn, or a smaller copy if it does not fit.
func Turn(turn *v1.Turn) *v1.Turn {
	if size := proto.Size(turn); size > Limit {
		turn = smaller(turn)
		turn.Overflow = describe(ID{KindTurn, turn.GetTurnId()}, size)
	}
	return turn
}

// Callback returns the callback, or a smaller copy if it does not fit. The callback has no lease token yet.
func Callback(callback *v1.Callback) *v1.Callback {
	if size := proto.Size(callback); size > Limit {
		callback = smaller(callback)
		callback.Overflow = describe(ID{KindCallback, callback.GetCallbackId()}, size)
	}
	return callback
}

// Entry makes a v1.Entry that is over Limit smaller, on the wire. A turn in it is marked too, so that code
// which is handed only the turn cannot mistake it for whole.
func Entry(wire []byte, id ID) ([]byte, error) {
	entry := &v1.Entry{}
	if err := proto.Unmarshal(wire, entry); err != nil {
		return nil, err
	}
	small := smaller(entry)
	small.Overflow = describe(id, len(wire))
	if turn := entry.GetTurn(); turn != nil {
		small.GetTurn().Overflow = describe(ID{KindTurn, turn.GetTurnId()}, proto.Size(turn))
	}
	return proto.Marshal(small)
}

func smaller[M proto.Message](whole M) M {
	small := proto.CloneOf(whole)
	if shrink(small.ProtoReflect(), largeField); proto.Size(small) > Limit/2 {
		shrink(small.ProtoReflect(), smallField)
	}
	return small
}

func describe(id ID, size int) *v1.Overflow {
	return &v1.Overflow{OverflowId: id.String(), Size: uint64(size)}
}

// shrink clears every field larger than limit, except singular messages, which it shrinks in turn.
func shrink(m protoreflect.Message, limit int) {
	m.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		if field.Message() != nil && field.Cardinality() != protoreflect.Repeated {
			shrink(value.Message(), limit)
			return true
		}
		alone := m.New()
		alone.Set(field, value)
		if proto.Size(alone.Interface()) > limit {
			m.Clear(field)
		}
		return true
	})
}
