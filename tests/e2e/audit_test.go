package e2e_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc/codes"

	rpcv1 "github.com/copilotd/copilotd/gen/copilotd/rpc/v1"
	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
	"github.com/copilotd/copilotd/tests/harness"
)

// auditResults returns the log's results, having checked that each follows its request.
func auditResults(t *testing.T, file string) (results []string) {
	t.Helper()
	var requested []string
	for line := range strings.Lines(string(harness.Try(os.ReadFile(file)).Must(t))) {
		var record map[string]string
		if err := json.Unmarshal([]byte(line), &record); err != nil || record["tenant"] != "team" || record["time"] == "" {
			t.Fatalf("the line %q: %v", line, err)
		}
		if record["msg"] == "request" {
			requested = append(requested, record["call"])
			continue
		}
		if !slices.Contains(requested, record["call"]) {
			t.Errorf("%v has no request before it", record)
		}
		var parts []string
		for _, key := range []string{"principal", "method", "session_id", "new_session_id", "turn_id", "callback_id", "answer", "code", "reason"} {
			parts = append(parts, strings.Fields(strings.TrimPrefix(record[key], "copilotd.v1."))...)
		}
		results = append(results, strings.Join(parts, " "))
	}
	return results
}

func TestTheAuditLogSaysWhoDidWhatAndHoldsNoText(t *testing.T) {
	file := filepath.Join(t.TempDir(), "audit.jsonl")
	d := startRoles(t, "--audit-log", file)
	operator, approvals, tools := d.As("operator"), d.As("approver").Serve(handleAll), d.As("handler").Serve(handleAll)
	config := withTool()
	config.Tools[0].Description = secretMarker
	s := operator.Attach(&v1.Open{Target: &v1.Open_Create{Create: &v1.CreateSessionRequest{Config: config}}})
	id := s.Opened.GetSession().GetSessionId()

	first := s.Prompt(`call lookup {"id":7,"note":"hush-hush"}`)
	permission := approvals.Callback(permissionKind)
	wantRole(t, harness.StatusOf(tools.TryRespond(harness.Approve(permission))), "approver")
	approvals.Respond(harness.Approve(permission))
	call := tools.Callback(toolKind)
	tools.Respond(harness.ToolText(call, secretMarker))
	s.Await(first)
	second := operator.Send(id, lookupPrompt)
	denied := approvals.Callback(permissionKind)
	harness.Try(d.As("approver").Session.Respond(harness.Context(t), harness.Reject(denied, secretMarker))).Must(t)
	operator.Await(second)
	fork := &rpcv1.SessionsServiceForkResponse{}
	harness.Try(0, operator.Conn.Invoke(harness.Context(t), "/copilotd.rpc.v1.SessionsService/Fork",
		&rpcv1.SessionsServiceForkRequest{SessionId: id}, fork)).Must(t)
	wantRole(t, errorOf(d.As("observer").Client.DeleteSession(harness.Context(t), &v1.DeleteSessionRequest{SessionId: "a\n{b"})), "operator")
	harness.Try(operator.Client.DeleteSession(harness.Context(t), &v1.DeleteSessionRequest{SessionId: id})).Must(t)

	want := []string{
		fmt.Sprintf("operator ClientService.CreateSession %s OK", id),
		fmt.Sprintf("operator SessionService.Send %s %s OK", id, first.GetTurnId()),
		fmt.Sprintf("handler SessionService.Respond %s %s permission.approve_once PermissionDenied ERROR_REASON_ROLE_REQUIRED", id, permission.GetCallbackId()),
		fmt.Sprintf("approver SessionService.Respond %s %s permission.approve_once OK", id, permission.GetCallbackId()),
		fmt.Sprintf("handler SessionService.Respond %s %s tool OK", id, call.GetCallbackId()),
		fmt.Sprintf("operator SessionService.Send %s %s OK", id, second.GetTurnId()),
		fmt.Sprintf("approver SessionService.Respond %s %s permission.reject OK", id, denied.GetCallbackId()),
		fmt.Sprintf("operator copilotd.rpc.v1.SessionsService.Fork %s %s OK", id, fork.GetSessionId()),
		"observer ClientService.DeleteSession a {b PermissionDenied ERROR_REASON_ROLE_REQUIRED",
		fmt.Sprintf("operator ClientService.DeleteSession %s OK", id),
	}
	if diff := cmp.Diff(want, auditResults(t, file)); diff != "" {
		t.Error(diff)
	}
	wantText(t, "the audit log", string(harness.Try(os.ReadFile(file)).Must(t)), "!"+secretMarker, "!lookup")
}

func TestWhatCannotBeAuditedIsNotDone(t *testing.T) {
	if _, err := os.Stat("/dev/full"); err != nil && os.Getenv("CI") != "true" {
		t.Skip("there is no /dev/full")
	}
	operator := startRoles(t, "--audit-log", "/dev/full").As("operator")
	refusal := harness.Try(operator.Client.CreateSession(harness.Context(t), &v1.CreateSessionRequest{SessionId: "s"})).
		Refused(t, codes.Unavailable, v1.ErrorReason_ERROR_REASON_STORE_UNAVAILABLE)
	wantText(t, "the refusal", refusal, "audit log", "!/dev/full")
	wantNoSession(t, errorOf(operator.Client.GetSession(harness.Context(t), &v1.GetSessionRequest{SessionId: "s"})))
}

func TestTheAuditLogCanGoToAStandardOutputThatIsASocket(t *testing.T) {
	t.Parallel()
	journal := harness.Try(net.Listen("tcp", "127.0.0.1:0")).Must(t)
	defer journal.Close()
	conn := harness.Try(net.Dial("tcp", journal.Addr().String())).Must(t)
	defer conn.Close()
	stdout := harness.Try(conn.(*net.TCPConn).File()).Must(t)
	defer stdout.Close()
	d := harness.New(t, nil, "--audit-log", "/dev/stdout")
	command := copilotdCommand(t, nil, append([]string{"serve"}, d.Flags...)...)
	command.Stdout = stdout
	harness.Try(0, command.Start()).Must(t)
	t.Cleanup(func() { _ = command.Wait() }) // The end of the test's context stops it.

	wantNoSession(t, errorOf(d.Session.Abort(harness.Context(t), &v1.AbortRequest{SessionId: "s"})))
	lines := harness.Try(journal.Accept()).Must(t)
	defer lines.Close()
	harness.Try(0, lines.SetDeadline(time.Now().Add(harness.Patience))).Must(t)
	wantText(t, "the first line", harness.Try(bufio.NewReader(lines).ReadString('\n')).Must(t), "SessionService.Abort")
}
