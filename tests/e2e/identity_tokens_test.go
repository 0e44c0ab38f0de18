package e2e_test

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"

	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
	"github.com/copilotd/copilotd/tests/harness"
)

func TestATokenFromTheCommandIsItsPrincipalAndNoOtherIs(t *testing.T) {
	t.Parallel()
	made := runCopilotd(t, nil, "token", "--name", "bot", "--roles", "observer", "--expires-in", "1h")
	made.wantSuccess(t, "copilotd_", "\n- {", "expires")
	token, line, _ := strings.Cut(strings.TrimSpace(made.stdout), "\n- ")
	if strings.Contains(runCopilotd(t, nil, "token").stdout, token) {
		t.Error("the command made the same token twice")
	}
	runCopilotd(t, nil, "token", "--roles", "root").wantOneErrorLine(t, "--roles", "observer")

	d := harness.StartConfig(t, harness.StartModel(t, obey), twoTenants("", line), "--log-level", "debug")
	markTenants(d)
	wantSame(t, "the tenant", tenantSeenBy(t, d.As(token)), "b")
	wantSame(t, "the tenant, with the scheme in lower case", tenantSeenBy(t, d.With(harness.Header("authorization", "bearer "+token))), "b")
	harness.Try(d.As(token).Client.CreateSession(harness.Context(t), &v1.CreateSessionRequest{})).
		Refused(t, codes.PermissionDenied, v1.ErrorReason_ERROR_REASON_ROLE_REQUIRED)

	wantNoIdentity(t, pingAs(t, d), noCredential)
	for _, wrong := range []string{token + "x", token[:len(token)-1], harness.TokenHash(token), token + "." + token + ".x"} {
		wantNoIdentity(t, pingAs(t, d.As(wrong)), notAccepted)
	}
	for _, values := range [][]string{{token}, {"Basic " + token}, {"Bearer"}, {"Bearer " + token, "Bearer a"}} {
		ctx := metadata.NewOutgoingContext(harness.Context(t), metadata.MD{"authorization": values})
		wantNoIdentity(t, errorOf(d.Client.Ping(ctx, &v1.PingRequest{})), "the authorization header must come once")
	}
	harness.Try(grpc_health_v1.NewHealthClient(d.Conn).Check(harness.Context(t), &grpc_health_v1.HealthCheckRequest{})).Must(t)

	d.Stop()
	wantInOrder(t, d.Log(), "tenant=b principal=bot", "no principal has")
	if strings.Contains(d.Log(), token[:30]) || strings.Contains(d.Log(), harness.TokenHash(token)) {
		t.Error("the log has the token, or its hash")
	}
}

func TestATokenExpiresDuringAStream(t *testing.T) {
	t.Parallel()
	until := func(when time.Time) string {
		return twoTenants("{name: temp, token_sha256: HASH(temp), roles: [operator, approver], expires: "+when.Format(time.RFC3339Nano)+"}", "")
	}
	d := harness.StartConfig(t, harness.StartModel(t, obey), until(time.Now().Add(time.Hour)))
	owner, temp, ctx := d.As("a"), d.As("temp"), harness.Context(t)
	owner.Create("s", withTool())
	attached, worker, lifecycle := temp.Attach(harness.Open("s", nil)), temp.Serve(&v1.Handlers{Kinds: []v1.CallbackKind{permissionKind}}), watchLifecycle(t, temp)
	watch := harness.Try(temp.Session.Watch(ctx, &v1.WatchRequest{SessionId: "s"})).Must(t)
	harness.Try(watch.Recv()).Must(t)
	turn := attached.Prompt(lookupPrompt)
	worker.Callback(permissionKind)
	waited := make(chan error, 1)
	go func() {
		waited <- errorOf(temp.Session.GetTurn(ctx, &v1.GetTurnRequest{SessionId: "s", TurnId: turn.GetTurnId(), Wait: true}))
	}()

	// The expiry is set once the streams are open, however long that took.
	expiry := time.Now().Add(time.Second)
	reloadWith(t, d, until(expiry), reloadDone)
	wantNoIdentity(t, attached.End(), hasExpired)
	if time.Now().Before(expiry) {
		t.Error("the stream ended before the token expired")
	}
	for _, err := range []error{worker.End(), endOfWatch(watch), endOfWatch(lifecycle), <-waited, pingAs(t, temp)} {
		wantNoIdentity(t, err, hasExpired)
	}

	s := owner.Attach(harness.Open("s", handleAll))
	s.Respond(harness.Approve(s.Callback(permissionKind)))
	s.Respond(harness.ToolText(s.Callback(toolKind), "found"))
	harness.Completed(t, s.Await(turn))
}

func TestAHangupReloadsThePrincipalsAndOnlyThem(t *testing.T) {
	t.Parallel()
	principal := func(name, roles string) string {
		return "{name: " + name + ", token_sha256: HASH(" + name + "), roles: [" + roles + "]},"
	}
	first := twoTenants(principal("gone", "operator")+principal("demoted", "operator")+principal("moved", "observer"), "")
	d := harness.StartConfig(t, harness.StartModel(t, obey), first)
	markTenants(d)
	streams := map[string]*harness.Stream{}
	for _, token := range []string{"a", "gone", "demoted", "moved"} {
		streams[token] = d.As(token).Attach(harness.Open("a", nil))
	}

	for bad, why := range map[string]string{
		first + "    lisen: x\n":                   "copilotd.yaml:7",
		twoTenants(principal("b", "observer"), ""): "same token",
		"":                       "is empty",
		"tenants: {default: {}}": "cannot turn authentication off",
	} {
		wantInOrder(t, reloadWith(t, d, bad, reloadFailed), why)
		wantSame(t, "the tenant, after a bad file", tenantSeenBy(t, d.As("gone")), "a")
		wantNoIdentity(t, pingAs(t, d), noCredential)
	}

	second := "model: other" + twoTenants(principal("demoted", "observer"), principal("moved", "observer")+principal("new", "observer"))
	logged := reloadWith(t, d, second+"  c: {principals: ["+principal("c", "admin")+"]}", reloadDone)
	wantInOrder(t, logged, "wait for a restart", "[model tenants.c]")
	wantNoIdentity(t, streams["gone"].End(), wasRevoked)
	wantNoIdentity(t, streams["demoted"].End(), "the caller's name, roles or tenant have changed")
	wantNoIdentity(t, streams["moved"].End(), "the caller's name, roles or tenant have changed")
	harness.Completed(t, streams["a"].Await(streams["a"].Prompt("still here")))
	for token, tenant := range map[string]string{"demoted": "a", "moved": "b", "new": "b"} {
		wantSame(t, "the tenant of "+token, tenantSeenBy(t, d.As(token)), tenant)
	}
	wantNoIdentity(t, pingAs(t, d.As("gone")), notAccepted)
	wantNoIdentity(t, pingAs(t, d.As("c")), notAccepted)

	reloadWith(t, d, "tenants: {a: {principals: []}}", reloadDone)
	wantNoIdentity(t, streams["a"].End(), wasRevoked)
	wantNoIdentity(t, pingAs(t, d.As("b")), notAccepted)
	wantNoIdentity(t, pingAs(t, d), noCredential)
}

func TestAHangupDoesNotEndAnOpenDaemonWithAFile(t *testing.T) {
	t.Parallel()
	d := harness.StartConfig(t, nil, "\ufeff# Saved on Windows.\r\nlog_format: json\r\n")
	wantInOrder(t, reloadWith(t, d, twoTenants("", ""), reloadFailed), `"level":"ERROR"`, "only a restart")
	harness.Try(0, pingAs(t, d)).Must(t)
	serveWith(t, nil, "--config", writeOption(t, "model: m\nlisen: x\n")).wantOneErrorLine(t, "option:2: ", "lisen")
}
