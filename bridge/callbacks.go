package bridge

import (
	"context"
	"errors"

	"github.com/copilotd/copilotd/bridge/fault"
	"github.com/copilotd/copilotd/bridge/internal/callback"
	"github.com/copilotd/copilotd/bridge/internal/machine"
	"github.com/copilotd/copilotd/bridge/internal/overflow"
	"github.com/copilotd/copilotd/bridge/store"
	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
)

// Respond returns once the answer is stored. Via is the stream that it came on, or nil.
func (t *Tenant) Respond(ctx context.Context, request *v1.RespondRequest, via *Handler) (*v1.RespondResponse, error) {
	return withCallbacksOf(t, request.GetSessionId(), func(s *session) (*v1.RespondResponse, error) {
		s.passed.note(request)
		_, err := applyAnswer(ctx, s, func(m *machine.Machine) (any, error) { return nil, m.Respond(request, via.inner()) })
		if errors.Is(err, machine.ErrNotPending) {
			err = t.judgeLate(ctx, s.key, request, request, via.inner())
		}
		return &v1.RespondResponse{}, err
	})
}

// Extend returns once the new deadline is stored. Via is the stream that the request came on, or nil.
func (t *Tenant) Extend(ctx context.Context, request *v1.ExtendRequest, via *Handler) (*v1.ExtendResponse, error) {
	return withCallbacksOf(t, request.GetSessionId(), func(s *session) (*v1.ExtendResponse, error) {
		response, err := applyAnswer(ctx, s, func(m *machine.Machine) (*v1.ExtendResponse, error) {
			deadline, err := m.Extend(request, via.inner())
			return &v1.ExtendResponse{Deadline: deadline}, err
		})
		if errors.Is(err, machine.ErrNotPending) {
			err = t.judgeLate(ctx, s.key, request, nil, via.inner())
		}
		return response, err
	})
}

// claim is what an answer and an extension have in common.
type claim interface {
	GetCallbackId() string
	GetLeaseToken() string
}

func (t *Tenant) judgeLate(ctx context.Context, key store.Key, c claim, answer *v1.RespondRequest, via *callback.Handler) error {
	record, err := t.storedCallback(ctx, key, c.GetCallbackId())
	if err != nil {
		return err
	}
	return machine.JudgeLate(record, answer, c.GetLeaseToken(), via)
}

func (t *Tenant) storedCallback(ctx context.Context, key store.Key, id string) (*store.Callback, error) {
	if key.ID == "" {
		return nil, fault.InvalidRequest.New("session_id: must be set, since no callback %q is pending outside a session", id)
	}
	record, err := t.store.Callback(ctx, key, id)
	if err != nil {
		return nil, t.missing(ctx, key, err, fault.CallbackNotFound.New("session %q has no callback %q", key.ID, id))
	}
	return record, nil
}

// ListCallbacks returns a page of pending callbacks, oldest first.
func (t *Tenant) ListCallbacks(ctx context.Context, request *v1.ListCallbacksRequest) (*v1.ListCallbacksResponse, error) {
	p := page[*v1.Callback]{list: "callbacks/" + request.GetSessionId(), size: pageSize(request.GetPageSize())}
	after, err := decodeNumberToken(p.list, request.GetPageToken())
	if err == nil && request.GetSessionId() != "" {
		_, err = t.Session(ctx, request.GetSessionId())
	}
	if err != nil {
		return nil, err
	}
	err = t.store.Pending(ctx, t.key(request.GetSessionId()), after, func(position uint64, pending *v1.Callback) bool {
		return p.add(overflow.Callback(pending), number(position))
	})
	return &v1.ListCallbacksResponse{Callbacks: p.items, NextPageToken: p.next}, storeError(err)
}
