package e2e_test

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
	"github.com/copilotd/copilotd/tests/harness"
)

func needsBearer(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path != "/mcp":
			http.NotFound(w, r)
		case r.Header.Get("Authorization") != "Bearer "+leasedSecret:
			w.Header().Set("WWW-Authenticate", `Bearer scope="echo"`)
			w.WriteHeader(http.StatusUnauthorized)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// withServer starts a session with an MCP server named "lab", and a turn in it. The function waits for the turn.
func (r *kindRig) withServer(id, kind, server, prompt string) func() harness.Result[*v1.SendAndWaitResponse] {
	config := r.config(`permission_policy: PERMISSION_POLICY_APPROVE_ALL callbacks: CALLBACK_KIND_%s
		mcp {servers {key: "lab" value {http {%s}}}}`, kind, server)
	send := fromText(r.t, &v1.SendAndWaitRequest{}, `session_id: %q message {prompt: %q}`, id, prompt)
	return meanwhile(func() (*v1.SendAndWaitResponse, error) {
		if _, err := r.Client.CreateSession(r.ctx(), &v1.CreateSessionRequest{SessionId: id, Config: config}); err != nil {
			return nil, err
		}
		return r.Session.SendAndWait(r.ctx(), send)
	})
}

const callEcho = `call lab-echo {"text":"hi"}`

func TestCallbackMcpOAuth(t *testing.T) {
	r := startKindRig(t)
	server := harness.StartMCP(t, needsBearer)
	config := `url: "` + server.URL + `"`

	done := r.withServer("granted", "MCP_OAUTH", config, callEcho)
	asked := r.next("mcp_oauth")
	wantText(t, "the request", asked.GetMcpOauth().String(), "lab", server.URL, "echo")
	r.refuses(asked, map[string]string{
		`mcp_oauth {token {}}`:                                "must not be empty",
		`mcp_oauth {token {access_token: "a" expires_in: 0}}`: "at least 1",
		`mcp_oauth {runtime_refresh {}}`:                      "does not offer",
	})
	const grant = `mcp_oauth {token {access_token: "` + leasedSecret + `"}}`
	r.answer(asked, grant)
	r.answerOnly("granted", grant)
	done().Must(t)
	// A turn does not wait for a server that needs a login.
	harness.Eventually(t, "the server's tool to work", func() bool { return strings.Contains(r.Ask("granted", callEcho), "echo: hi") })

	r.withServer("failed", "MCP_OAUTH", config, callEcho)().Must(t)
	wantText(t, "the default", r.Ask("failed", callEcho), "result: ", "!echo: hi")
	r.keepsSecret()
}

func TestCallbackMcpHeaders(t *testing.T) {
	r := startKindRig(t)
	server := harness.StartMCP(t, needsBearer)
	config := `url: "` + server.URL + `" headers_refresh_ttl_ms: 600000`

	done := r.withServer("granted", "MCP_HEADERS", config, callEcho)
	asked := r.next("mcp_headers")
	r.refuses(asked, map[string]string{
		`mcp_headers {headers {headers {key: "Host" value: "a"}}}`: "cannot be set",
		`mcp_headers {headers {ttl_ms: -1}}`:                       "negative",
	})
	const grant = `mcp_headers {headers {
		headers {key: "Authorization" value: "Bearer ` + leasedSecret + `"} headers {key: "X-Plain" value: "${HOME}"}}}`
	r.answer(asked, grant)
	r.answerOnly("granted", grant)
	wantText(t, "with headers", done().Must(t).GetTurn().GetText(), "echo: hi")
	if !slices.ContainsFunc(server.Headers(), func(h http.Header) bool { return h.Get("X-Plain") == "${HOME}" }) {
		t.Errorf("a variable in a header was replaced: %v", server.Headers())
	}

	done = r.withServer("failed", "MCP_HEADERS", config, callEcho)
	wantText(t, "the default", done().Must(t).GetTurn().GetText(), "result: ", "!echo: hi")
	r.keepsSecret()
}

// askingServer has the tool "ask", which returns what a request of its own brings.
func askingServer(t *testing.T, ask func(context.Context, *mcp.ServerSession) (mcp.Content, error)) string {
	server := harness.StartMCP(t)
	mcp.AddTool(server.Server, &mcp.Tool{Name: "ask", Description: "Asks the client."},
		func(ctx context.Context, call *mcp.CallToolRequest, _ struct{}) (*mcp.CallToolResult, any, error) {
			content, err := ask(ctx, call.Session)
			if err != nil {
				content = &mcp.TextContent{Text: "refused: " + err.Error()}
			}
			return &mcp.CallToolResult{Content: []mcp.Content{content}}, nil, nil
		})
	return `url: "` + server.URL + `"`
}

//nolint:staticcheck // MCP has deprecated sampling, but the runtime still offers it.
func TestCallbackSampling(t *testing.T) {
	r := startKindRig(t)
	server := askingServer(t, func(ctx context.Context, session *mcp.ServerSession) (mcp.Content, error) {
		result, err := session.CreateMessage(ctx, &mcp.CreateMessageParams{
			MaxTokens: 10, Messages: []*mcp.SamplingMessage{{Role: "user", Content: &mcp.TextContent{Text: "Name a colour."}}},
		})
		if err != nil {
			return nil, err
		}
		return result.Content, nil
	})

	done := r.withServer("s", "SAMPLING", server, "call lab-ask {}")
	asked := r.next("sampling")
	wantText(t, "the request", asked.GetSampling().GetServerName()+asked.GetSampling().GetRequestJson(), "lab", "Name a colour.")
	r.refuses(asked, map[string]string{`sampling {}`: "result_json"})
	r.answer(asked, `sampling {result_json: '{"role":"assistant","model":"m","content":{"type":"text","text":"Teal."}}'}`)
	wantText(t, "with a reply", done().Must(t).GetTurn().GetText(), "Teal.")

	turn := r.Send("s", "call lab-ask {}")
	r.answer(r.next("sampling"), handlerFails)
	wantText(t, "the default", r.text(turn), "cancelled", "!Teal.")
}
