package e2e_test

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"

	rpcv1 "github.com/copilotd/copilotd/gen/copilotd/rpc/v1"
	"github.com/copilotd/copilotd/tests/harness"
)

func TestRulesJudgeWhatAClientStartsOutsideATurn(t *testing.T) {
	r := newRuleRig(t, wordRules)
	r.Start()
	id, dir := r.ruled(t, approveAll+`tools {name: "note" skip_permission: true}`).id, t.TempDir()
	r.rpc(id, "session.tools.initializeAndValidate", "")
	for word, read := range map[string][]string{"free": {"ran free"}, "denied": {ruleMessage, "!ran denied"}} {
		wantText(t, "the result", r.rpc(id, "session.tools.execute", `"name":"bash","arguments":{"command":"echo ran %s","description":"d"}`, word), read...)
		r.rpc(id, "session.tasks.startAgent", `"agentType":"general-purpose","name":"n","prompt":%q`, callShell("touch "+dir+"/"+word))
		r.rpc(id, "session.tasks.waitForPending", "")
	}
	wantText(t, "a client's tool", r.rpc(id, "session.tools.execute", `"name":"note","arguments":{"text":"denied"}`), ruleMessage)
	wantText(t, "what an agent was told", r.rpc(id, "session.tasks.list", ""), ruleMessage)
	if made, _ := fs.Glob(os.DirFS(dir), "*"); !slices.Equal(made, []string{"free"}) {
		t.Errorf("the agents made %v", made)
	}
}

func TestRulesHoldWhenASessionMovesToADirectoryWithSavedApprovals(t *testing.T) {
	dir := harness.Try(filepath.EvalSymlinks(t.TempDir())).Must(t)
	home := treeOf(t, map[string]string{
		"permissions-config.json": fmt.Sprintf(`{"locations":{%q:{"tool_approvals":[{"kind":"custom-tool","toolName":"note"}]}}}`, dir),
	})
	r := newRuleRig(t, " []", "--runtime-home", home)
	r.Start()
	move := func(id string) *ruled {
		r.Create(id, r.config(noteTool))
		s := &ruled{t: t, id: id, daemon: r.Daemon}
		s.want(callNote("free"), "client")
		harness.Try(rpcv1.NewSessionMetadataServiceClient(r.Conn).SetWorkingDirectory(t.Context(),
			&rpcv1.SessionMetadataServiceSetWorkingDirectoryRequest{SessionId: id, WorkingDirectory: dir})).Must(t)
		r.Ask(id, "hello") // The runtime puts news of the move before this prompt.
		return s
	}
	move("without").want(callNote("asked"), "nobody", "ran ")
	r.restartWithRules(wordRules)
	move("with").want(callNote("asked"), "client for ask-word", "ran ")
}
