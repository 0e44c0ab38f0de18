package e2e_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc/codes"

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
		for _, key := range []string{"principal", "method", "session_id", "turn_id", "callback_id", "answer", "code", "reason"} {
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
