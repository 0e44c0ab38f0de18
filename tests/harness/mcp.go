package harness

import (
	"context"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"sync"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	runtimev1 "github.com/copilotd/copilotd/gen/copilotd/runtime/v1"
)

// MCP is a real MCP server on loopback. It has the tool "echo", and a test can add more with mcp.AddTool.
type MCP struct {
	*mcp.Server
	URL string

	mu      sync.Mutex
	headers []http.Header
}

// StartMCP serves until the test ends. Each wrapper goes around those before it, as one that asks for a token would.
func StartMCP(tb testing.TB, wrappers ...func(http.Handler) http.Handler) *MCP {
	m := &MCP{Server: echoServer("echo")}
	var handler http.Handler = mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return m.Server }, nil)
	for _, wrap := range wrappers {
		handler = wrap(handler)
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		m.record(r.Header)
		handler.ServeHTTP(w, r)
	}))
	tb.Cleanup(func() {
		// A runtime that is still up holds a stream open, which Close would wait for.
		_ = server.Config.Close()
		server.Close()
	})
	m.URL = server.URL + "/mcp"
	return m
}

func (m *MCP) record(header http.Header) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.headers = append(m.headers, header.Clone())
}

// Headers returns those of every request so far.
func (m *MCP) Headers() []http.Header {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.headers)
}

// Config names the server for a session.
func (m *MCP) Config(headers map[string]string) *runtimev1.McpServerConfig {
	config := &runtimev1.McpServerConfigHttp{Url: m.URL}
	if headers != nil {
		config.Headers = &runtimev1.StringMap{Values: headers}
	}
	return &runtimev1.McpServerConfig{Type: &runtimev1.McpServerConfig_Http{Http: config}}
}

// echoServer answers the arguments {"text": "hi"} with "LABEL: hi".
func echoServer(label string) *mcp.Server {
	type arguments struct {
		Text string `json:"text"`
	}
	server := mcp.NewServer(&mcp.Implementation{Name: "harness", Version: "1"}, nil)
	mcp.AddTool(server, &mcp.Tool{Name: "echo", Description: "Repeats a text."},
		func(_ context.Context, _ *mcp.CallToolRequest, in arguments) (*mcp.CallToolResult, any, error) {
			return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: label + ": " + in.Text}}}, nil, nil
		})
	return server
}

const stdioArgument = "serve-mcp-on-stdio"

// StdioMCP names a server that the runtime starts as a process. Its "echo" takes its label from env["ECHO_LABEL"].
func StdioMCP(tb testing.TB, env map[string]string) *runtimev1.McpServerConfig {
	return &runtimev1.McpServerConfig{Type: &runtimev1.McpServerConfig_Stdio{Stdio: &runtimev1.McpServerConfigStdio{
		Command: Try(os.Executable()).Must(tb),
		Args:    &runtimev1.StringList{Values: []string{stdioArgument}},
		Env:     &runtimev1.StringMap{Values: env},
	}}}
}

// serveStdioMCP takes over the process if StdioMCP's command started it. The test binary is the server, so that none has
// to be built.
func serveStdioMCP() {
	if slices.Contains(os.Args[1:], stdioArgument) {
		_ = echoServer(os.Getenv("ECHO_LABEL")).Run(context.Background(), &mcp.StdioTransport{}) // It ends with its input.
		os.Exit(0)
	}
}
