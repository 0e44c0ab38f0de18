package e2e_test

import (
	"fmt"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
	"github.com/copilotd/copilotd/tests/harness"
)

// In these tests one method takes something away, and another, or a load, must not give it back.

const callDocsEcho = `call docs-echo {"text":"hi"}`

func withDocs(t *testing.T) string {
	return fmt.Sprintf(`mcp{servers{key:"docs" value{http{url:%q}}}} `, harness.StartMCP(t).URL)
}

func TestTruncatingBringsBackNoEarlierSetting(t *testing.T) {
	r := startConfigRig(t)
	s := r.ruled(t, withDocs(t)+`policy{permission_mode:PERMISSION_MODE_ALLOW_ALL}`)
	s.want(callDocsEcho, "nobody", "echo: hi")
	r.Ask(s.id, "this goes")
	r.rpc(s.id, "session.permissions.setMode", `"mode":"manual"`)
	r.rpc(s.id, "session.model.switchTo", `"modelId":"later"`)
	r.rpc(s.id, "session.history.truncate", `"eventId":%q`, r.events(s.id, "user.message")[1].GetId())
	s.want(callDocsEcho, "client", "echo: hi")
	if model := lastRequestTo(t, r.model).Model; model != "later" {
		t.Errorf("the model is %s", model)
	}
}

func TestSettingTheModeEndsApproveAllForGood(t *testing.T) {
	r := startConfigRig(t)
	s := r.ruled(t, withDocs(t)+noteTool)
	r.rpc(s.id, "session.permissions.setApproveAll", `"enabled":true`)
	r.rpc(s.id, "session.permissions.configure",
		`"approveAllToolPermissionRequests":true,"rules":{"approved":[],"denied":[{"kind":"docs","argument":"echo"}]}`)
	s.want(callNote("x"), "nobody", "ran ")
	r.rpc(s.id, "session.permissions.setMode", `"mode":"allow-all"`)
	r.rpc(s.id, "session.permissions.setMode", `"mode":"manual"`)
	r.twice(func() {
		s.want(callNote("x"), "client", "ran ")
		s.want(callDocsEcho, "nobody", "!echo: hi")
	})
}

func TestADisabledServerStaysDisabled(t *testing.T) {
	r := startConfigRig(t)
	r.converse("s", r.config(`%s agents{custom{name:"a" prompt:"p" mcp_servers{key:"own" value{http{url:%q}}}}}`,
		withDocs(t)+noteTool, harness.StartMCP(t).URL), "hello")
	restarts := [][2]string{{"session.agent.select", `"name":"a"`}, {"session.agent.deselect", ""}, {"session.mcp.reload", ""}}
	wantAfterEach := func(tool string) {
		t.Helper()
		for _, call := range restarts {
			r.rpc("s", call[0], "%s", call[1])
			wantText(t, "after "+call[0]+" the tools", strings.Join(r.seen("s").Tools, " "), tool)
		}
	}
	r.rpc("s", "session.mcp.disable", `"serverName":"docs"`)
	wantAfterEach("!docs-echo")
	r.rpc("s", "session.mcp.enable", `"serverName":"docs"`)
	wantAfterEach("docs-echo")

	// A turn keeps the session from being loaded again.
	turn := r.Send("s", callNote("x"))
	asked := listedCallback(t, r.Daemon, "s", permissionKind)
	r.rpc("s", "session.mcp.disable", `"serverName":"docs"`)
	for _, call := range restarts {
		r.try("s", call[0], "%s", call[1]).Refused(t, codes.FailedPrecondition, v1.ErrorReason_ERROR_REASON_SESSION_BUSY)
	}
	harness.Try(r.Session.Respond(t.Context(), harness.Reject(asked, "No."))).Must(t)
	r.Await(turn)
	wantAfterEach("!docs-echo")
}

func TestNoToolRunsOutsideATurnWhereTheLogCannotBeMended(t *testing.T) {
	t.Parallel()
	r := &configRig{t: t, Daemon: startOwnRuntime(t).daemon(t)}
	r.Create("s", r.config(`tools{name:"lookup"} permission_policy:PERMISSION_POLICY_DENY_ALL`))
	refusal := r.try("s", "session.tools.execute", `"name":"lookup","arguments":{}`).
		Refused(t, codes.FailedPrecondition, v1.ErrorReason_ERROR_REASON_NOT_ENABLED)
	wantText(t, "the refusal", refusal, "--runtime-url")
}
