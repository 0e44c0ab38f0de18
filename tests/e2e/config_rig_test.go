package e2e_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	runtimev1 "github.com/copilotd/copilotd/gen/copilotd/runtime/v1"
	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
	"github.com/copilotd/copilotd/mockmodel"
	"github.com/copilotd/copilotd/tests/harness"
)

// configRig is a daemon and a model that calls whatever tool a prompt names.
type configRig struct {
	*harness.Daemon
	t     *testing.T
	model *harness.Model
}

// newConfigRig does not start the daemon.
func newConfigRig(t *testing.T, flags ...string) *configRig {
	t.Helper()
	t.Parallel()
	model := harness.StartModel(t, callOnRequest)
	return &configRig{Daemon: harness.New(t, model, flags...), t: t, model: model}
}

func startConfigRig(t *testing.T, flags ...string) *configRig {
	t.Helper()
	r := newConfigRig(t, flags...)
	r.Start()
	return r
}

// callOnRequest answers "call NAME ARGUMENTS" with that call and then its result, and any other prompt with itself.
func callOnRequest(_ context.Context, request mockmodel.Request) mockmodel.Reply {
	call, ok := strings.CutPrefix(request.Prompt(), "call ")
	switch {
	case !ok:
		return mockmodel.Reply{Chunks: []string{request.Prompt()}}
	case request.Step() > 0:
		return mockmodel.Reply{Chunks: []string{"result: " + strings.Join(request.ToolResults(), "\n")}}
	}
	name, arguments, _ := strings.Cut(call, " ")
	return mockmodel.Reply{ToolCalls: []mockmodel.ToolCall{{Name: name, Arguments: arguments}}}
}

// fromText fills m from protobuf's text format, which is far shorter than Go's literals for nested unions.
func fromText[M proto.Message](t *testing.T, m M, format string, args ...any) M {
	t.Helper()
	if err := prototext.Unmarshal(fmt.Appendf(nil, format, args...), m); err != nil {
		t.Fatal(err)
	}
	return m
}

func (r *configRig) config(format string, args ...any) *v1.SessionConfig {
	r.t.Helper()
	return fromText(r.t, &v1.SessionConfig{}, format, args...)
}

func (r *configRig) tryCreate(id string, config *v1.SessionConfig) harness.Result[*v1.CreateSessionResponse] {
	return harness.Try(r.Client.CreateSession(harness.Context(r.t), &v1.CreateSessionRequest{SessionId: id, Config: config}))
}

// twice runs a check, and again after a restart has made the daemon load each session from its store.
func (r *configRig) twice(check func()) {
	r.t.Helper()
	check()
	r.Stop()
	r.Start()
	r.t.Log("after a restart")
	check()
}

// seen runs a turn and returns the request that the rig's model got for it.
func (r *configRig) seen(id string) mockmodel.Request {
	r.t.Helper()
	r.Ask(id, "hello")
	return lastRequestTo(r.t, r.model)
}

func (r *configRig) events(id, eventType string) (events []*runtimev1.SessionEvent) {
	r.t.Helper()
	for _, entry := range r.Entries(id, nil) {
		if entry.GetEvent().GetType() == eventType {
			events = append(events, entry.GetEvent())
		}
	}
	return events
}

func lastRequestTo(t *testing.T, model *harness.Model) mockmodel.Request {
	t.Helper()
	requests := model.Requests()
	if len(requests) == 0 {
		t.Fatal("the model was never called")
	}
	return requests[len(requests)-1]
}

// wantText checks that text has each part, or lacks it if the part begins with "!".
func wantText(t *testing.T, what, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if part, absent := strings.CutPrefix(part, "!"); strings.Contains(text, part) == absent {
			t.Errorf("%s has %q: %t. It is:\n%.3000s", what, part, absent, text)
		}
	}
}

// treeOf makes a directory of files.
func treeOf(t *testing.T, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for name, content := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}
