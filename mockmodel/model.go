package mockmodel

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync/atomic"
)

const (
	defaultRecordLimit = 64 << 20
	maxRequestSize     = 256 << 20
)

// A Responder decides the reply to a request. It is called concurrently, before
// any response header is sent, and may block until ctx is done: that happens
// when the client leaves, the model is closed or the reply has been played.
// It must not modify req, which the record shares.
type Responder func(ctx context.Context, req Request) Reply

// A Model serves chat completions. It is safe for concurrent use.
//
//	POST   /chat/completions, /v1/chat/completions
//	GET    /models, /v1/models
//	GET    /requests    the record, as JSON
//	DELETE /requests    clears the record
//
// It cuts a connection by panicking with [http.ErrAbortHandler], so it needs a
// real server rather than a response recorder.
type Model struct {
	respond Responder
	mux     *http.ServeMux
	record  *record

	open  context.Context // done once the model is closed
	close context.CancelFunc

	// The random part keeps ids apart when a conversation outlives one Model.
	idPrefix string
	lastID   atomic.Int64
}

// An Option configures a [Model].
type Option func(*Model)

// WithRecordLimit bounds the record to about that many bytes of requests; the
// default is 64 MiB. The oldest requests are dropped first and the newest is
// always kept. A limit of zero or less turns recording off.
func WithRecordLimit(bytes int) Option {
	return func(m *Model) { m.record.limit = bytes }
}

// New returns a model that answers with r.
func New(r Responder, opts ...Option) *Model {
	m := &Model{
		respond:  r,
		mux:      http.NewServeMux(),
		record:   newRecord(defaultRecordLimit),
		idPrefix: rand.Text()[:8],
	}
	m.open, m.close = context.WithCancel(context.Background())
	for _, opt := range opts {
		opt(m)
	}
	for _, base := range []string{"", "/v1"} {
		m.mux.HandleFunc("POST "+base+"/chat/completions", m.serveCompletion)
		m.mux.HandleFunc("GET "+base+"/models", serveModels)
	}
	m.mux.HandleFunc("GET /requests", m.record.serveList)
	m.mux.HandleFunc("DELETE /requests", m.record.serveClear)
	return m
}

// ServeHTTP implements [http.Handler].
func (m *Model) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	m.mux.ServeHTTP(w, r)
}

// Requests returns the record, oldest first. A request is recorded before the
// responder sees it. The caller must not modify what the elements refer to.
func (m *Model) Requests() []Request {
	requests, _ := m.record.snapshot()
	return requests
}

// Wait blocks until the record satisfies cond, and returns that record. If ctx
// ends or the model is closed first, it returns the record as it last saw it
// and the context's error or [http.ErrServerClosed].
func (m *Model) Wait(ctx context.Context, cond func([]Request) bool) ([]Request, error) {
	for {
		requests, changed := m.record.snapshot()
		if cond(requests) {
			return requests, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return requests, ctx.Err()
		case <-m.open.Done():
			return requests, http.ErrServerClosed
		}
	}
}

// Close cuts every reply in progress, stalled or not, and answers later
// completion requests with status 503. The record stays readable. Call it
// before shutting down the HTTP server, which otherwise waits for stalls.
func (m *Model) Close() {
	m.close()
}

func (m *Model) serveCompletion(w http.ResponseWriter, r *http.Request) {
	if m.open.Err() != nil {
		writeError(w, http.StatusServiceUnavailable, "the mock model is closed")
		return
	}
	req, err := readRequest(w, r)
	if err != nil {
		writeError(w, statusOf(err), "invalid request: "+err.Error())
		return
	}
	req = m.record.add(req)

	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer onClose(m.open, w, cancel)()

	reply := m.respond(ctx, req)
	reply.ToolCalls = m.completeCalls(reply.ToolCalls)
	if err := play(ctx, w, newCompletion(m.newID("chatcmpl"), req, reply), reply); err != nil {
		// Returning would end the body cleanly, and the client must see a failure.
		panic(http.ErrAbortHandler)
	}
}

func readRequest(w http.ResponseWriter, r *http.Request) (Request, error) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxRequestSize))
	if err != nil {
		return Request{}, err
	}
	return decodeRequest(r.Header.Clone(), body)
}

func statusOf(readErr error) int {
	if _, ok := errors.AsType[*http.MaxBytesError](readErr); ok {
		return http.StatusRequestEntityTooLarge
	}
	return http.StatusBadRequest
}

// completeCalls fills in defaults on a copy, since a responder may return the
// same slice every time.
func (m *Model) completeCalls(calls []ToolCall) []ToolCall {
	calls = slices.Clone(calls)
	for i := range calls {
		if calls[i].ID == "" {
			calls[i].ID = m.newID("call")
		}
		if calls[i].Arguments == "" {
			calls[i].Arguments = "{}"
		}
	}
	return calls
}

func (m *Model) newID(kind string) string {
	return fmt.Sprintf("%s_%s_%d", kind, m.idPrefix, m.lastID.Add(1))
}
