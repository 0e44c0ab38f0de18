package copilotd

import (
	"cmp"
	"context"
	"crypto/rand"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
)

// Session is a hold on a conversation that the daemon keeps. Its handlers take the session's callbacks until it is closed.
type Session struct {
	client *Client
	id     string
	// alive ends when the session is closed or can no longer take its callbacks, with the reason as its cause.
	alive context.Context
	close func()
}

// SessionOption configures CreateSession. Every [Handler] is one.
type SessionOption interface{ applyToSession(*sessionOptions) }

type sessionOptions struct {
	id       string
	config   *v1.SessionConfig
	handlers handlers
}

type sessionOption func(*sessionOptions)

func (f sessionOption) applyToSession(o *sessionOptions) { f(o) }

// WithID names the session: up to 128 letters, digits, "_" and "-". The default is a random id.
func WithID(id string) SessionOption { return sessionOption(func(o *sessionOptions) { o.id = id }) }

// WithConfig sets the session's configuration, to which the handlers add their tools, hooks and callbacks.
func WithConfig(config *v1.SessionConfig) SessionOption {
	return sessionOption(func(o *sessionOptions) { proto.Merge(o.config, config) })
}

// CreateSession makes a session. The context bounds only this call, and its values reach the handlers.
func (c *Client) CreateSession(ctx context.Context, options ...SessionOption) (*Session, error) {
	o := sessionOptions{config: &v1.SessionConfig{}}
	for _, option := range options {
		option.applyToSession(&o)
	}
	o.handlers.declare(o.config)
	request := &v1.CreateSessionRequest{SessionId: cmp.Or(o.id, uuid.NewString()), Config: o.config, RequestId: rand.Text()}
	if !o.handlers.none() {
		return c.attach(ctx, request.GetSessionId(), request, &o.handlers)
	}
	if _, err := call(ctx, c, c.service.CreateSession, request); err != nil {
		return nil, err
	}
	return c.hold(request.GetSessionId()), nil
}

// OpenSession takes hold of a session that exists, and leaves its configuration as it is.
func (c *Client) OpenSession(ctx context.Context, id string, with ...Handler) (*Session, error) {
	var all handlers
	for _, handler := range with {
		handler.addTo(&all)
	}
	if !all.none() {
		return c.attach(ctx, id, nil, &all)
	}
	if _, err := call(ctx, c, c.service.GetSession, &v1.GetSessionRequest{SessionId: id}); err != nil {
		return nil, err
	}
	return c.hold(id), nil
}

// hold returns a session that takes no callbacks, and so leaves nothing behind if it is never closed.
func (c *Client) hold(id string) *Session {
	alive, end := context.WithCancelCause(context.Background())
	return &Session{client: c, id: id, alive: alive, close: func() { end(errClosed) }}
}

func (c *Client) attach(ctx context.Context, id string, create *v1.CreateSessionRequest, h *handlers) (*Session, error) {
	l, err := c.listen(ctx, h, attachTransport(c.sessions, id, create))
	if err != nil {
		return nil, err
	}
	return &Session{client: c, id: id, alive: l.alive, close: l.close}, nil
}

// ID is the session's id, by which it can be opened again.
func (s *Session) ID() string { return s.id }

// Abort stops the turn that is running, if there is one. Queued turns go on.
func (s *Session) Abort(ctx context.Context) error { return s.abort(ctx, "") }

func (s *Session) abort(ctx context.Context, turnID string) error {
	ctx, cancel := within(ctx, s.alive)
	defer cancel()
	_, err := call(ctx, s.client, s.client.sessions.Abort, &v1.AbortRequest{SessionId: s.id, TurnId: turnID, RequestId: rand.Text()})
	return err
}

// Close cancels the session's handlers and waits for them, so a handler must not call it. The session and its turns go on
// in the daemon.
func (s *Session) Close() { s.close() }
