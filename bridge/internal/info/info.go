// Package info keeps a session's summary in step with what the runtime reports: its title, context, capabilities,
// workspace and open canvases. A summary stays well under 1 MiB whatever is reported, so that a page of them fits a
// message. The functions do no I/O and change the summary in place; give the store a clone.
//
// It may import event and transcode.
package info

import (
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"
	"google.golang.org/protobuf/proto"

	"github.com/copilotd/copilotd/bridge/internal/event"
	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
)

// maxText bounds a name or a path, in bytes.
const maxText = 4 << 10

// Loaded takes in the result of session.create or session.resume. It replaces the capabilities and the open canvases,
// so apply the events that came during the call after it.
func Loaded(s *v1.Session, result []byte, hostAccess bool) (changed bool) {
	return update(s, hostAccess, func() {
		loaded := decode[struct {
			WorkspacePath string           `json:"workspacePath"`
			Capabilities  capabilities     `json:"capabilities"`
			OpenCanvases  []jsontext.Value `json:"openCanvases"`
		}](result)
		s.WorkspacePath, s.Capabilities, s.OpenCanvases = clip(loaded.WorkspacePath), nil, nil
		loaded.Capabilities.mergeInto(s)
		for _, canvas := range loaded.OpenCanvases {
			openCanvas(s, canvas)
		}
	})
}

// Apply takes in an event. One of a type that says nothing about the summary costs a map look-up.
func Apply(s *v1.Session, e *event.Event, hostAccess bool) (changed bool) {
	r, ok := rules[e.Type]
	if !ok || r.rootOnly && e.AgentID != "" {
		return false
	}
	return update(s, hostAccess, func() { r.apply(s, e.Data) })
}

var rules = map[string]struct {
	apply func(s *v1.Session, data []byte)
	// rootOnly marks what a sub-agent would be saying about itself.
	rootOnly bool
}{
	"session.start":           {started, true},
	"session.resume":          {started, true},
	"session.context_changed": {setContext, true},
	"session.title_changed":   {setTitle, true},
	"capabilities.changed":    {mergeCapabilities, true},
	"session.canvas.opened":   {openCanvas, false},
	"session.canvas.closed":   {closeCanvas, false},
}

func update(s *v1.Session, hostAccess bool, edit func()) (changed bool) {
	before := proto.Clone(s)
	edit()
	if !hostAccess {
		HideHost(s)
	}
	return !proto.Equal(before, s)
}

// HideHost removes every path on the daemon's host.
func HideHost(s *v1.Session) {
	s.WorkspacePath = ""
	if c := s.GetContext(); c.GetRepository() == "" && c.GetBranch() == "" {
		s.Context = nil
	} else {
		c.Cwd, c.GitRoot = "", ""
	}
	for _, canvas := range s.GetOpenCanvases() {
		canvas.Icon = nil
	}
}

func started(s *v1.Session, data []byte) {
	setContext(s, decode[struct {
		Context jsontext.Value `json:"context"`
	}](data).Context)
}

func setContext(s *v1.Session, data []byte) {
	c := decode[struct {
		Cwd        string `json:"cwd"`
		GitRoot    string `json:"gitRoot"`
		Repository string `json:"repository"`
		Branch     string `json:"branch"`
		// Pending says that the facts from Git are still to come.
		Pending bool `json:"pendingGitContext"`
	}](data)
	if c.Cwd == "" || c.Pending && c.Cwd == s.GetContext().GetCwd() {
		return
	}
	s.Context = &v1.SessionContext{
		Cwd: clip(c.Cwd), GitRoot: clip(c.GitRoot), Repository: clip(c.Repository), Branch: clip(c.Branch),
	}
}

func setTitle(s *v1.Session, data []byte) {
	changed := decode[struct {
		Title *string `json:"title"`
	}](data)
	if changed.Title != nil {
		s.Name = clip(*changed.Title)
	}
}

// capabilities keeps presence, because a change names only what has changed.
type capabilities struct {
	UI struct {
		Elicitation *bool `json:"elicitation"`
		MCPApps     *bool `json:"mcpApps"`
		Canvases    *bool `json:"canvases"`
	} `json:"ui"`
	Extensions *bool `json:"extensions"`
}

func mergeCapabilities(s *v1.Session, data []byte) { decode[capabilities](data).mergeInto(s) }

func (c capabilities) mergeInto(s *v1.Session) {
	old := s.GetCapabilities()
	s.Capabilities = &v1.SessionCapabilities{
		Ui: &v1.UiCapabilities{
			Elicitation: valueOr(c.UI.Elicitation, old.GetUi().GetElicitation()),
			McpApps:     valueOr(c.UI.MCPApps, old.GetUi().GetMcpApps()),
			Canvases:    valueOr(c.UI.Canvases, old.GetUi().GetCanvases()),
		},
		Extensions: valueOr(c.Extensions, old.GetExtensions()),
	}
}

func valueOr(value *bool, fallback bool) bool {
	if value == nil {
		return fallback
	}
	return *value
}

// decode reads what it can: a member of an unexpected type spoils no other.
func decode[T any](data []byte) (value T) {
	_ = json.Unmarshal(data, &value, event.Lenient, jsonv1.ReportErrorsWithLegacySemantics(true))
	return value
}

// clip cuts text to maxText without splitting a character, which would make the whole summary unsendable.
func clip(text string) string {
	if len(text) <= maxText {
		return text
	}
	return strings.Clone(strings.ToValidUTF8(text[:maxText], ""))
}
