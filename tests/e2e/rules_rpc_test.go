package e2e_test

import (
	"fmt"
	"path/filepath"
	"testing"

	rpcv1 "github.com/copilotd/copilotd/gen/copilotd/rpc/v1"
	"github.com/copilotd/copilotd/tests/harness"
)

func TestRulesJudgeAToolThatAClientCalls(t *testing.T) {
	r := newRuleRig(t, wordRules)
	r.Start()
	s, tools := r.ruled(t, approveAll), rpcv1.NewSessionToolsServiceClient(r.Conn)
	harness.Try(tools.InitializeAndValidate(t.Context(), &rpcv1.SessionToolsServiceInitializeAndValidateRequest{SessionId: s.id})).Must(t)
	for word, read := range map[string][]string{"free": {"ran free"}, "denied": {ruleMessage, "!ran denied"}} {
		result := harness.Try(tools.Execute(t.Context(), &rpcv1.SessionToolsServiceExecuteRequest{
			SessionId: s.id, Name: "bash", ArgumentsJson: fmt.Sprintf(`{"command":"echo ran %s","description":"d"}`, word),
		})).Must(t)
		wantText(t, "the result", result.String(), read...)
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
