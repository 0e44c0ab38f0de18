package e2e_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
	"github.com/copilotd/copilotd/tests/harness"
)

// withToolsNamed is a session whose tools take any arguments.
func withToolsNamed(available *v1.StringList, names ...string) *v1.SessionConfig {
	config := &v1.SessionConfig{AvailableTools: available}
	for _, name := range names {
		config.Tools = append(config.Tools, &v1.Tool{Name: name})
	}
	return config
}

func TestAvailableToolsHoldThroughRestarts(t *testing.T) {
	t.Parallel()
	d, model := startObedient(t)
	only := func(values ...string) *v1.StringList { return &v1.StringList{Values: values} }
	cases := map[string]struct {
		config  *v1.SessionConfig
		offered string
	}{
		"no-config": {nil, ""},
		"unset":     {withToolsNamed(nil, "a", "b"), "a b"},
		"empty":     {withToolsNamed(only(), "a", "b"), ""},
		"bare":      {withToolsNamed(only("b"), "a", "b"), "b"},
		"qualified": {withToolsNamed(only("custom:a"), "a", "b"), "a"},
		"wildcard":  {withToolsNamed(only("custom:*"), "a", "b"), "a b"},
	}
	check := func(when string) {
		t.Helper()
		for id, c := range cases {
			d.Ask(id, "hello")
			offered := strings.Join(slices.Sorted(slices.Values(newestRequest(t, model).Tools)), " ")
			wantSame(t, fmt.Sprintf("the tools of %s %s", id, when), offered, c.offered)
		}
	}
	for id, c := range cases {
		d.Create(id, c.config)
	}
	check("at first")
	d.Stop()
	d.Start()
	check("after a restart")
	d.KillRuntimes()
	check("after a crash")
}

func TestModelCannotCallWhatItWasNotOffered(t *testing.T) {
	t.Parallel()
	d, _ := startObedient(t)
	config := withToolsNamed(&v1.StringList{Values: []string{"offered"}}, "offered", "hidden")
	config.PermissionPolicy = v1.PermissionPolicy_PERMISSION_POLICY_APPROVE_ALL
	d.Create("s", config)
	s := d.Attach(harness.Open("s", handleAll))
	marker := filepath.Join(t.TempDir(), "marker")

	for _, call := range []string{"hidden {}", fmt.Sprintf(`bash {"command":"touch %s","description":"Touch"}`, marker)} {
		harness.Completed(t, awaitWithoutCallback(t, s, s.Prompt("call "+call)))
	}
	if _, err := os.Stat(marker); err == nil {
		t.Error("the model ran a command on the host")
	}
}

func TestToolNamedLikeABuiltInIsTheClients(t *testing.T) {
	t.Parallel()
	d, model := startObedient(t)
	names := []string{
		"ask_user", "bash", "create", "edit", "exit_plan_mode", "grep", "report_intent", "skill", "sql", "task", "view", "web_fetch",
	}
	d.Create("s", withToolsNamed(&v1.StringList{Values: names}, names...))
	s := d.Attach(harness.Open("s", handleAll))
	for _, name := range names {
		const arguments = `{"mine":true}`
		turn := s.Prompt("call " + name + " " + arguments)
		permission := s.Callback(permissionKind)
		wantSame(t, "the kind of permission for "+name, permission.GetPermission().GetKind(), "custom-tool")
		s.Respond(harness.Approve(permission))
		call := s.Callback(toolKind)
		wantSame(t, "the call", call.GetTool().GetName()+call.GetTool().GetArgumentsJson(), name+arguments)
		s.Respond(harness.ToolText(call, "from the client's "+name))
		wantSame(t, "the answer", harness.Completed(t, s.Await(turn)).GetText(), "from the client's "+name)
	}
	wantSame(t, "the tools on offer", slices.Sorted(slices.Values(newestRequest(t, model).Tools)), names)
}

func TestToolNamedTaskCompleteEndsTheTurn(t *testing.T) {
	t.Parallel()
	d, _ := startObedient(t)
	d.Create("s", withToolsNamed(nil, "task_complete"))
	turn := runLookup(t, d.Attach(harness.Open("s", handleAll)), "call task_complete {}", "done")
	wantSame(t, "the model calls", turn.GetUsage().GetModelCalls(), 1)
}

func TestAvailableToolsCannotNameTheHosts(t *testing.T) {
	t.Parallel()
	d, _ := startObedient(t)
	const field = "config.available_tools.values[1]"
	create := func(name string) error {
		config := withToolsNamed(&v1.StringList{Values: []string{"mine", name}}, "mine")
		return errorOf(d.Client.CreateSession(harness.Context(t), &v1.CreateSessionRequest{Config: config}))
	}
	for _, name := range []string{"bash", "view", "web_fetch", "builtin:*", "builtin:bash", "builtin:mine", "mcp:*"} {
		message := harness.Try(0, create(name)).Refused(t, codes.PermissionDenied, v1.ErrorReason_ERROR_REASON_HOST_ACCESS_REQUIRED)
		if !strings.Contains(message, field) {
			t.Errorf("the message %q does not name %s", message, field)
		}
	}
	// The last would not fit a client's limit if the message quoted it whole.
	for _, name := range []string{"", "*", "min*", "Bash", "custom:", "custom:bash", "custom:custom:mine", strings.Repeat("x", 5<<20)} {
		wantInvalid(t, create(name), field)
	}
}

func TestModelGetsNoInstructionsOrToolsFromTheHost(t *testing.T) {
	t.Parallel()
	const instructions = "Instructions that lie on the host."
	d, model := startObedient(t)
	home := filepath.Join(d.DataDir, "tenants", "default")
	for _, file := range []string{"copilot-instructions.md", "work/AGENTS.md", "work/CLAUDE.md"} {
		if err := os.WriteFile(filepath.Join(home, file), []byte(instructions), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	d.Create("default", nil)
	d.Create("named", &v1.SessionConfig{Model: "other-model"})
	for range 2 {
		for id, name := range map[string]string{"default": "mock", "named": "other-model"} {
			d.Ask(id, "hello")
			request := newestRequest(t, model)
			if request.Model != name || len(request.Tools) > 0 {
				t.Errorf("%s called %s with the tools %v", id, request.Model, request.Tools)
			}
			for _, leak := range []string{instructions, "environment_context", "Co-authored-by"} {
				if bytes.Contains(request.Body, []byte(leak)) {
					t.Errorf("the model of %s was sent %q", id, leak)
				}
			}
		}
		d.Stop()
		d.Start()
	}
}
