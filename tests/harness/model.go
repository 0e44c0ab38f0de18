package harness

import (
	"net/http/httptest"
	"testing"

	"github.com/copilotd/copilotd/mockmodel"
)

// Model is a scripted model on loopback.
type Model struct {
	*mockmodel.Model
	URL string
}

// StartModel serves a responder until the test ends.
func StartModel(tb testing.TB, responder mockmodel.Responder, options ...mockmodel.Option) *Model {
	model := mockmodel.New(responder, options...)
	server := httptest.NewServer(model)
	tb.Cleanup(func() {
		model.Close()
		server.Close()
	})
	return &Model{Model: model, URL: server.URL + "/v1"}
}

// Flags point a daemon at the model.
func (m *Model) Flags() []string { return []string{"--provider-url", m.URL, "--model", "mock"} }
