package machine

import (
	"crypto/subtle"
	"errors"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/copilotd/copilotd/bridge/fault"
	"github.com/copilotd/copilotd/bridge/internal/callback"
	"github.com/copilotd/copilotd/bridge/store"
	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
)

// ErrNotPending says that a callback is closed or unknown. The store has the rest, for JudgeLate.
var ErrNotPending = errors.New("the callback is not pending")

// Respond is the input of a client's answer. Via is the stream that it came on, or nil.
func (m *Machine) Respond(request *v1.RespondRequest, via *callback.Handler) error {
	r, err := m.claim(request.GetCallbackId(), request.GetLeaseToken(), via)
	if err != nil {
		return err
	}
	answer := &v1.RespondRequest{Answer: request.GetAnswer()}
	if _, err := r.kind.Encode(answer); err != nil {
		return err
	}
	tokens, err := callback.Fit(answer, m.header.ContextTokens, m.resultTokens)
	if err != nil {
		return err
	}
	m.resultTokens += tokens
	outcome := v1.CallbackOutcome_CALLBACK_OUTCOME_ANSWERED
	if callback.IsFailure(answer) {
		outcome = v1.CallbackOutcome_CALLBACK_OUTCOME_HANDLER_FAILED
	}
	m.answer(r, outcome, answer, via)
	return nil
}

// Extend is the input of a client's request for more time. It returns the deadline.
func (m *Machine) Extend(request *v1.ExtendRequest, via *callback.Handler) (*timestamppb.Timestamp, error) {
	r, err := m.claim(request.GetCallbackId(), request.GetLeaseToken(), via)
	switch {
	case err != nil:
		return nil, err
	case !r.kind.Work:
		return nil, fault.InvalidRequest.New("callback_id: only work can be extended, and this callback is a decision")
	case r.Client == "":
		return nil, fault.LeaseLost.New("nobody holds the callback's lease, so nobody can extend it")
	}
	if deadline := m.now.Add(request.GetDuration().AsDuration()); deadline.After(r.public().GetDeadline().AsTime()) {
		r.public().Deadline = timestamppb.New(deadline)
		m.touchRequest(r)
	}
	return r.public().GetDeadline(), nil
}

// claim returns a pending callback that the caller may act on.
func (m *Machine) claim(id, token string, via *callback.Handler) (*request, error) {
	r := m.requests[id]
	if r == nil || r.unsaved || r.Closed != nil {
		return nil, ErrNotPending
	}
	if m.passed(r.public().GetDeadline().AsTime()) {
		m.expire(r)
		return nil, ErrNotPending
	}
	return r, checkLease(&r.Callback, token, via)
}

func checkLease(record *store.Callback, token string, via *callback.Handler) error {
	switch {
	case !callback.Of(record.Callback).Work:
		return nil
	case token != "":
		if subtle.ConstantTimeCompare([]byte(token), []byte(record.Token)) == 1 {
			return nil
		}
		return fault.LeaseLost.New("lease_token is not the callback's: its lease has ended or passed to another client")
	case record.Client == "" || record.Client == via.Client():
		return nil
	default:
		return fault.LeaseLost.New("the callback is leased: only its lease_token, or a stream of the client that holds it, can act on it")
	}
}

// JudgeLate returns nil if a request repeats the answer that closed a callback, and otherwise why it comes too late.
// An extension has no answer.
func JudgeLate(record *store.Callback, answer *v1.RespondRequest, token string, via *callback.Handler) error {
	switch record.Closed.GetOutcome() {
	case v1.CallbackOutcome_CALLBACK_OUTCOME_UNSPECIFIED:
		return fault.CallbackNotFound.New("the callback had not been offered yet")
	case v1.CallbackOutcome_CALLBACK_OUTCOME_EXPIRED:
		return fault.CallbackExpired.New("the callback's deadline has passed")
	case v1.CallbackOutcome_CALLBACK_OUTCOME_WITHDRAWN:
		return fault.CallbackWithdrawn.New("the callback was withdrawn: the agent no longer waits for it")
	case v1.CallbackOutcome_CALLBACK_OUTCOME_LEASE_LOST:
		return fault.LeaseLost.New("the callback's lease ended while its client was away, and the model was told so")
	}
	if err := checkLease(record, token, via); err != nil {
		return err
	}
	if !proto.Equal(record.Answer, &v1.RespondRequest{Answer: answer.GetAnswer()}) {
		return fault.CallbackAnswered.New("the callback already has a different answer")
	}
	return nil
}
