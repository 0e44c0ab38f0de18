package derived_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"google.golang.org/protobuf/encoding/prototext"

	"github.com/copilotd/copilotd/bridge/runtime/runtimetest"
	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
	"github.com/copilotd/copilotd/mockmodel"
	"github.com/copilotd/copilotd/tests/harness"
)

// rig is a daemon with every grant, whose runtime has nothing but temporary directories and servers on loopback.
type rig struct {
	*harness.Daemon
	t        *testing.T
	recorder *harness.Recorder
	found    *findings

	// place is the script's current line.
	place     string
	variables map[string]string
	replies   map[string]any

	// bootstrap is the runtime's script that starts an extension.
	bootstrap string
	tools     chan *v1.Callback
	heldTurn  *v1.Turn
	heldTool  *v1.Callback
}

// startRig is offline with a model of its own, unless the test's name says that it is signed in to the fake GitHub.
func startRig(t *testing.T, found *findings) *rig {
	r := &rig{t: t, recorder: harness.NewRecorder(t), found: found, replies: map[string]any{}, tools: make(chan *v1.Callback, 1)}
	model, work := harness.StartModel(t, respond), copyProject(t)
	github := harness.StartGitHub(t, model)
	r.variables = map[string]string{"work": work, "temp": t.TempDir(), "mcp": startMCP(t), "ollama": startOllama(t)}
	r.variables["runtime"] = filepath.Join(runtimetest.Path(t), "..", "..", "..")
	r.bootstrap = filepath.Join(r.variables["runtime"], "preloads", "extension_bootstrap.mjs")

	r.Daemon = harness.New(t, nil, append(r.recorder.Flags, "--host-access",
		"--extension-launch", "--runtime-env", "COPILOT_MCP_APPS=true", "--runtime-env", harness.NoKeychain,
		"--runtime-work-dir", work)...)
	r.Env = append(github.Env(), privateHome(t)...)
	if strings.HasSuffix(t.Name(), "signed-in") {
		r.Env = append(r.Env, "COPILOT_GITHUB_TOKEN=gho_metered")
		r.Flags = append(r.Flags, "--model", harness.GitHubModel)
	} else {
		r.Env = append(r.Env, "COPILOT_OFFLINE=true")
		r.Flags = append(r.Flags, model.Flags()...)
	}
	t.Cleanup(func() {
		for _, request := range github.Requests() {
			if _, target, _ := strings.Cut(request, " "); !strings.HasPrefix(target, "/") {
				t.Errorf("the runtime asked its proxy for %s", request)
			}
		}
	})
	r.variables["data"] = r.DataDir
	r.Start()
	r.serveCallbacks()
	return r
}

// privateHome hides the user's files, which host access would pass on.
func privateHome(t *testing.T) []string {
	home := t.TempDir()
	env := []string{"HOME=" + home, "DBUS_SESSION_BUS_ADDRESS=disabled:", "GH_HOST="}
	for _, name := range []string{"GH_CONFIG_DIR", "XDG_CONFIG_HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_RUNTIME_DIR"} {
		env = append(env, name+"="+home)
	}
	return env
}

// copyProject returns a git repository with an uncommitted change, so that replies about it are not empty.
func copyProject(t *testing.T) string {
	dir := harness.Try(filepath.EvalSymlinks(t.TempDir())).Must(t)
	if err := os.CopyFS(dir, os.DirFS("testdata/project")); err != nil {
		t.Fatal(err)
	}
	git := exec.CommandContext(t.Context(), "sh", "-ec",
		"mv github .github; git init -q; git add .; git -c user.name=t -c user.email=t@example.com commit -qm first; echo more >>notes.txt")
	git.Dir, git.Env = dir, append(privateHome(t), "PATH="+os.Getenv("PATH"))
	if out, err := git.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return dir
}

// respond calls a tool for the prompt "call TOOL JSON", and otherwise says a few words.
func respond(_ context.Context, request mockmodel.Request) mockmodel.Reply {
	if _, call, ok := strings.Cut(request.Prompt(), "call "); ok && request.Step() == 0 {
		call, _, _ = strings.Cut(call, "\n")
		if name, arguments, _ := strings.Cut(call, " "); strings.HasPrefix(arguments, "{") {
			return mockmodel.Reply{ToolCalls: []mockmodel.ToolCall{{Name: name, Arguments: arguments}}}
		}
	}
	return mockmodel.Reply{Text: "All done."}
}

func startMCP(t *testing.T) string {
	server := harness.StartMCP(t)
	read := func(_ context.Context, request *mcp.ReadResourceRequest) (*mcp.ReadResourceResult, error) {
		return &mcp.ReadResourceResult{Contents: []*mcp.ResourceContents{
			{URI: request.Params.URI, MIMEType: "text/html", Text: "<p>é</p>", Meta: mcp.Meta{"n": 1}},
			{URI: request.Params.URI, Blob: []byte{0, 255}},
		}}, nil
	}
	server.AddResource(&mcp.Resource{URI: "ui://page", Name: "page", Title: "Page", MIMEType: "text/html", Size: 9}, read)
	server.AddResourceTemplate(&mcp.ResourceTemplate{URITemplate: "ui://pages/{n}", Name: "pages"}, read)
	server.AddPrompt(&mcp.Prompt{Name: "greet", Description: "Greets.", Arguments: []*mcp.PromptArgument{{Name: "who", Required: true}}},
		func(context.Context, *mcp.GetPromptRequest) (*mcp.GetPromptResult, error) {
			return &mcp.GetPromptResult{Messages: []*mcp.PromptMessage{{Role: "user", Content: &mcp.TextContent{Text: "Hello."}}}}, nil
		})
	return server.URL
}

// startOllama stands in for a local model server, with a file for each path.
func startOllama(t *testing.T) string {
	server := httptest.NewServer(http.FileServer(http.Dir("testdata/ollama")))
	t.Cleanup(server.Close)
	return server.URL
}

// serveCallbacks agrees to whatever a method makes the runtime ask, but leaves tool calls to hold and release.
func (r *rig) serveCallbacks() {
	worker := r.Serve(&v1.Handlers{All: true})
	var serving sync.WaitGroup
	r.t.Cleanup(func() {
		worker.Cut()
		serving.Wait()
	})
	serving.Go(func() {
		for frame, err := worker.Recv(); err == nil; frame, err = worker.Recv() {
			if callback := frame.GetCallback(); callback.GetTool() != nil {
				r.tools <- callback
			} else if callback != nil {
				worker.Command(&v1.ServeRequest{Command: &v1.ServeRequest_Respond{Respond: r.agree(callback)}})
			}
		}
	})
}

func (r *rig) agree(callback *v1.Callback) *v1.RespondRequest {
	answer := `error: "no answer is scripted"`
	switch canvas := callback.GetCanvas(); {
	case callback.GetPermission() != nil:
		answer = `permission {approve_once {}}`
	case callback.GetCommand() != nil:
		answer = `command {}`
	case callback.GetTaskCancel() != nil:
		answer = `task_cancel {cancelled: true}`
	case callback.GetExtensionLaunch() != nil:
		answer = fmt.Sprintf(`extension_launch {launch {executable: "node" args: %q env {key: "EXTENSION_PATH" value: %q}}}`,
			r.bootstrap, callback.GetExtensionLaunch().GetModulePath())
	case canvas.GetOpen() != nil:
		answer = `canvas {open {url: "https://maps.example/oslo" title: "Oslo"}}`
	case canvas.GetAction() != nil:
		answer = `canvas {action {value_json: '{"level":9007199254740993}'}}`
	case canvas.GetClose() != nil:
		answer = `canvas {close {}}`
	}
	request := &v1.RespondRequest{}
	if err := prototext.Unmarshal([]byte(answer), request); err != nil {
		r.t.Error(err)
	}
	request.SessionId, request.CallbackId, request.LeaseToken = callback.GetSessionId(), callback.GetCallbackId(), callback.GetLeaseToken()
	return request
}

func (r *rig) hold() {
	r.heldTurn = r.Send(r.variables["session"], "call lookup {}")
	select {
	case r.heldTool = <-r.tools:
	case <-harness.Context(r.t).Done():
		r.t.Fatalf("%s: the tool was not called", r.place)
	}
}

func (r *rig) release() {
	harness.Try(r.Session.Respond(harness.Context(r.t), harness.ToolText(r.heldTool, "Found."))).Must(r.t)
	r.Await(r.heldTurn)
}
