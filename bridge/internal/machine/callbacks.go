package machine

import (
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/copilotd/copilotd/bridge/internal/callback"
	"github.com/copilotd/copilotd/bridge/internal/event"
	"github.com/copilotd/copilotd/bridge/store"
	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
)

// desk holds the callbacks raised since the runtime was last idle. Closed ones stay, since a recovered runtime may ask
// for their answers again.
type desk struct {
	requests map[string]*request
	// pending are those that clients can see and have not closed, oldest first.
	pending       []*request
	newestHandler uint64
	// resultTokens estimates the tool results taken since the last model call, which the next must hold together.
	resultTokens int
}

// request is a callback from the runtime's side of it.
type request struct {
	store.Callback
	kind *callback.Kind
	// unsaved says that the runtime's log may not have the request yet. No client hears of it until then: a tool that
	// ran for a request which a crash then erased would be called again.
	unsaved bool

	// offered are the handlers that have been told of it and are still there.
	offered []*callback.Handler
	// newest is the serial of the newest handler there was when it was last offered.
	newest uint64
	// exposed says that the lease's client may have got this attempt.
	exposed   bool
	graceEnds time.Time
}

func (r *request) public() *v1.Callback { return r.Callback.Callback }

func (r *request) id() string { return r.public().GetCallbackId() }

func (r *request) ref() callback.Ref {
	return callback.Ref{Session: r.public().GetSessionId(), ID: r.id()}
}

func (m *Machine) restoreCallbacks(records []*store.Callback) {
	for _, record := range records {
		r := &request{Callback: *record, kind: callback.Of(record.Callback), exposed: true}
		m.requests[r.id()] = r
		if r.Closed != nil {
			continue
		}
		m.pending = append(m.pending, r)
		// A client that finished while the daemon was away gets the chance to say so.
		if soonest := m.now.Add(m.plan.Limits.LeaseGrace); r.Client != "" && r.public().GetDeadline().AsTime().Before(soonest) {
			r.public().Deadline = timestamppb.New(soonest)
		}
	}
}

func (m *Machine) raise(kind *callback.Kind, e *event.Event) {
	id := e.Facts().RequestID
	if m.requests[id] != nil || m.current != nil && m.current.Ending != nil {
		return
	}
	public := &v1.Callback{CallbackId: id, SessionId: m.key.ID, TurnId: m.currentID(), Attempt: 1, Kind: kind.Kind}
	if e.AgentID != "" {
		public.AgentId = &e.AgentID
	}
	disposition, err := kind.Decode(m.plan, e.Data, public)
	if err != nil {
		disposition = callback.Disposition{Answer: callback.Failure("The request could not be read.")}
	}
	if disposition.Ignore {
		return
	}
	r := &request{Callback: store.Callback{Callback: public}, kind: kind, unsaved: true}
	m.requests[id] = r
	m.save(func() {
		if m.requests[id] == r {
			m.admit(r, disposition)
		}
	})
}

func (m *Machine) admit(r *request, disposition callback.Disposition) {
	r.unsaved, r.Sequence = false, m.head+1
	r.public().Deadline = timestamppb.New(m.now.Add(disposition.Timeout))
	m.pending = append(m.pending, r)
	m.touchRequest(r)
	if disposition.Answer != nil {
		m.answer(r, v1.CallbackOutcome_CALLBACK_OUTCOME_POLICY, disposition.Answer, nil)
	}
}

// answer closes a callback and tells the runtime, once that is committed.
func (m *Machine) answer(r *request, outcome v1.CallbackOutcome, answer *v1.RespondRequest, by *callback.Handler) {
	r.Answer = answer
	m.close(r, outcome, by)
	if m.phase == loaded {
		m.deliver(r)
	}
}

func (m *Machine) deliver(r *request) {
	answer := r.Answer
	switch {
	case answer == nil:
		answer = callback.Failure("The request was withdrawn.")
	case callback.EndsTurn(answer) && m.current != nil && m.current.run.recovered:
		m.stop(rejection())
		return
	case r.Delivered:
		answer = callback.Again(r.public(), answer)
	}
	// The answer was checked when it was given.
	params, _ := r.kind.Encode(answer)
	params["requestId"] = r.id()
	r.Delivered, m.lastAnswer = true, m.now
	m.touchRequest(r)
	m.call(r.kind.AnswerBy, params)
}

func (m *Machine) close(r *request, outcome v1.CallbackOutcome, by *callback.Handler) {
	r.Closed = &v1.CallbackClosed{
		CallbackId: r.id(), SessionId: m.key.ID, Kind: r.kind.Kind, Outcome: outcome, ClientId: by.ClientID(),
	}
	m.pending = exclude(m.pending, r)
	m.touchRequest(r)
	m.appendMessage(store.KindCallbackClosed, r.public().GetTurnId(), r.Closed)
	for _, h := range r.offered {
		h.Free(r.ref())
		m.emit(Notify{To: h, Notice: callback.Notice{Closed: r.Closed}})
	}
	r.offered = nil
}

// withdraw closes a request that the runtime no longer waits for. It may be nil or closed.
func (m *Machine) withdraw(r *request) {
	switch {
	case r == nil || r.Closed != nil:
	case r.unsaved:
		delete(m.requests, r.id())
	default:
		m.close(r, v1.CallbackOutcome_CALLBACK_OUTCOME_WITHDRAWN, nil)
	}
}

func (m *Machine) withdrawAll() {
	m.dropUnsaved()
	for _, r := range m.pending {
		m.withdraw(r)
	}
}

func (m *Machine) dropUnsaved() {
	for id, r := range m.requests {
		if r.unsaved {
			delete(m.requests, id)
		}
	}
}

// rejected reports whether one of the current turn's callbacks got an answer that ends it.
func (m *Machine) rejected() bool {
	for _, r := range m.requests {
		if public := r.public(); callback.EndsTurn(r.Answer) && public.AgentId == nil && public.GetTurnId() == m.current.id() {
			return true
		}
	}
	return false
}
