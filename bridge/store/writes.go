package store

import (
	"errors"

	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
)

func (tx *transaction) writeBatch(b *Batch) error {
	id, err := tx.sessionRow(b)
	if err != nil {
		return err
	}
	w := sessionWriter{tx: tx, id: id}
	if b.Config != nil {
		w.exec(`INSERT INTO configs (session, config) VALUES ($1, $2) ON CONFLICT (session) DO UPDATE SET config = $2`, asBlob(&b.Config))
		w.exec(`UPDATE sessions SET model = $2, name = $3, client_name = $4 WHERE id = $1`,
			b.Config.GetModel(), b.Config.GetName(), b.Config.GetClientName())
	}
	if b.Kept != nil {
		w.exec(`UPDATE configs SET kept = $2 WHERE session = $1`, b.Kept)
	}
	if h := b.Header; h != nil {
		w.exec(`UPDATE sessions SET updated = $2, reserved = $3, last_ephemeral = $4, settled = $5, clean = $6,
			suspect = $7, deleted = $8, context_tokens = $9 WHERE id = $1`,
			h.Updated.UnixMicro(), h.Reserved, h.LastEphemeral, h.Settled, h.Clean, h.Suspect, h.Deleted, h.ContextTokens)
	}
	if b.Info != nil {
		w.info(b.Info)
	}
	if b.Grants != nil {
		w.exec(`INSERT INTO grants VALUES ($1, $2) ON CONFLICT (session) DO UPDATE SET approved = $2`, asBlob(&b.Grants))
	}
	for _, e := range b.Entries {
		w.exec(`INSERT INTO entries (session, sequence, turn_id, time, kind, event_type, event_id, body)
			VALUES ($1, $2, $3, $4, $5, $6, $7, $8)`,
			e.Sequence, e.TurnID, e.Time.UnixMicro(), int(e.Kind), e.EventType, e.EventID, e.Body)
	}
	for _, sequence := range b.Superseded {
		w.exec(`UPDATE entries SET superseded = 1 WHERE session = $1 AND sequence = $2`, sequence)
	}
	for _, t := range b.Turns {
		w.turn(t)
	}
	for _, c := range b.Callbacks {
		w.callback(c)
	}
	for _, a := range b.Aborts {
		w.exec(`INSERT INTO aborts VALUES ($1, $2, $3)`, a.RequestID, a.TurnID)
	}
	return w.err
}

// sessionRow finds the batch's session, or adds it.
func (tx *transaction) sessionRow(b *Batch) (id int64, err error) {
	if o := b.Origin; o != nil {
		err = tx.scan(`INSERT INTO sessions (tenant, session_id, created, request_id, fingerprint, base)
			VALUES ($1, $2, $3, $4, $5, $6) RETURNING id`,
			[]any{b.Key.Tenant, b.Key.ID, o.Created.UnixMicro(), o.RequestID, o.Fingerprint, o.Base}, &id)
		return id, err
	}
	err = tx.scan(`SELECT id FROM sessions WHERE tenant = $1 AND session_id = $2`, []any{b.Key.Tenant, b.Key.ID}, &id)
	return id, err
}

func (tx *transaction) deleteSession(key Key) error {
	var reserved uint64
	err := tx.scan(`DELETE FROM sessions WHERE tenant = $1 AND session_id = $2 RETURNING reserved`,
		[]any{key.Tenant, key.ID}, &reserved)
	if errors.Is(err, ErrNotFound) {
		return nil
	}
	if err != nil {
		return err
	}
	return tx.exec(`UPDATE sequence_floor SET value = $1 WHERE value < $1`, reserved)
}

// sessionWriter runs statements whose first parameter is the session's row, and stops at the first error.
type sessionWriter struct {
	tx  *transaction
	id  int64
	err error
}

func (w *sessionWriter) exec(query string, args ...any) {
	if w.err == nil {
		w.err = w.tx.exec(query, append([]any{w.id}, args...)...)
	}
}

func (w *sessionWriter) info(info *v1.Session) {
	c := info.GetContext()
	w.exec(`INSERT INTO infos VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (session) DO UPDATE
		SET cwd = $2, git_root = $3, repository = $4, branch = $5, info = $6`,
		c.GetCwd(), c.GetGitRoot(), c.GetRepository(), c.GetBranch(), asBlob(&info))
}

func (w *sessionWriter) turn(t *Turn) {
	id, open := t.Turn.GetTurnId(), !Ended(t.Turn)
	w.exec(`INSERT INTO turns VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)
		ON CONFLICT (session, turn_id) DO UPDATE
		SET open = $6, active_us = $7, crashes = $8, stalls = $9, ending = $10, turn = $11`,
		id, t.Turn.GetAfterSequence(), t.Turn.GetRequestId(), t.Fingerprint, open, t.Active.Microseconds(),
		t.Crashes, t.Stalls, asBlob(&t.Ending), asBlob(&t.Turn))
	switch {
	case !open:
		w.exec(`DELETE FROM prompts WHERE session = $1 AND turn_id = $2`, id)
	case t.Message != nil:
		w.exec(`INSERT INTO prompts VALUES ($1, $2, $3)`, id, asBlob(&t.Message))
	}
}

func (w *sessionWriter) callback(c *Callback) {
	w.exec(`INSERT INTO callbacks (session, callback_id, sequence, open, client, token, delivered, closed, callback, answer)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)
		ON CONFLICT (session, callback_id) DO UPDATE
		SET sequence = $3, open = $4, client = $5, token = $6, delivered = $7, closed = $8, callback = $9, answer = $10`,
		c.Callback.GetCallbackId(), c.Sequence, c.Closed == nil, c.Client, c.Token, c.Delivered,
		asBlob(&c.Closed), asBlob(&c.Callback), asBlob(&c.Answer))
}
