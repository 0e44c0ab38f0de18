package bridge

import (
	"context"
	"math"

	"github.com/copilotd/copilotd/bridge/internal/journal"
	"github.com/copilotd/copilotd/bridge/internal/machine"
	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
)

// Attachment is one stream's hold on a session. One goroutine reads it, and it must be closed.
type Attachment struct {
	// Opened describes the session when the stream opened. Its heartbeat interval is the transport's to set.
	Opened *v1.Opened
	// Handler is nil if the stream takes no callbacks.
	Handler *Handler

	session *session
	reader  *journal.Reader
}

// Attach opens or creates a session for a stream. Attaching loads nothing.
func (t *Tenant) Attach(ctx context.Context, open *v1.Open) (*Attachment, error) {
	id := open.GetSessionId()
	if create := open.GetCreate(); create != nil {
		id = t.sessionID(create)
	}
	s, err := t.acquire(id)
	if err != nil {
		return nil, err
	}
	a := &Attachment{session: s}
	if err := a.open(ctx, open); err != nil {
		a.Close()
		return nil, err
	}
	return a, nil
}

func (a *Attachment) open(ctx context.Context, open *v1.Open) error {
	s := a.session
	if create := open.GetCreate(); create != nil {
		if err := s.createFrom(ctx, create); err != nil {
			return err
		}
	}
	j, err := s.openedJournal(ctx)
	if err != nil {
		return err
	}
	a.Opened = &v1.Opened{HeadSequence: j.Head()}
	after := a.Opened.GetHeadSequence()
	if open.AfterSequence != nil {
		after = open.GetAfterSequence()
	}
	if a.reader, err = j.Follow(after, open.GetFilter()); err != nil {
		return err
	}
	if a.Opened.Session, err = s.tenant.Session(ctx, s.key.ID); err != nil {
		return err
	}
	if open.GetHandlers() != nil {
		a.Handler = s.handle(open.GetHandlers())
	}
	return nil
}

// Close lets go of the session. Its turns go on.
func (a *Attachment) Close() {
	a.Handler.Leave()
	if a.reader != nil {
		a.reader.Close()
	}
	a.session.release()
}

// Read returns the next entries, or nil if there are none to send just now. They are shared with other readers in their
// wire form, which the batch carries as unknown fields: it is for sending, and its Entries field is empty.
func (a *Attachment) Read(ctx context.Context) (*v1.EntryBatch, error) {
	var batch journal.Batch
	if err := a.reader.Read(ctx, &batch, math.MaxInt); err != nil || batch.Count == 0 {
		return nil, err
	}
	message := &v1.EntryBatch{}
	message.ProtoReflect().SetUnknown(batch.Wire)
	return message, nil
}

// Cursor is the sequence up to which everything has been read.
func (a *Attachment) Cursor() uint64 { return a.reader.Cursor() }

// Behind reports whether the journal goes on past the cursor.
func (a *Attachment) Behind() bool { return a.reader.Behind() }

// Changed is closed when Read has something to do.
func (a *Attachment) Changed() <-chan struct{} { return a.reader.Changed() }

// Urgent is like Changed, but deltas alone do not close it.
func (a *Attachment) Urgent() <-chan struct{} { return a.reader.Urgent() }

// AwaitTurns returns once the turns have ended and their last entries can be read. Any goroutine may call it.
func (a *Attachment) AwaitTurns(ctx context.Context, turnIDs []string) error {
	for _, id := range turnIDs {
		if _, err := a.session.tenant.AwaitTurn(ctx, a.session.key.ID, id); err != nil {
			return err
		}
	}
	// The store shows a commit a moment before the journal does.
	_, err := apply(ctx, a.session, func(*machine.Machine) (any, error) { return nil, nil })
	return err
}
