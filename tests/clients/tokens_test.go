package clients_test

import (
	"strings"
	"syscall"

	"google.golang.org/grpc/codes"

	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
	"github.com/copilotd/copilotd/tests/harness"
)

// admit makes these the tokens of the principal "client". The streams of any that it had before end.
func (r *rig) admit(tokens ...string) {
	r.t.Helper()
	reloads := func() int { return strings.Count(r.daemon.Log(), "reloaded the principals") }
	before := reloads()
	r.daemon.Configure("tenants: {team: {principals: [" + principal("all", token) + ", " + principal("client", tokens...) + "]}}")
	r.daemon.Signal(syscall.SIGHUP)
	harness.Eventually(r.t, "the daemon to reload", func() bool { return reloads() > before })
}

func (r *rig) supply(tokens ...string) { r.start("tokens", members{"tokens": tokens}).done() }

func (o operation) isUnauthenticated() {
	o.t.Helper()
	o.fails(codes.Unauthenticated, v1.ErrorReason_ERROR_REASON_UNAUTHENTICATED)
}

func testTokens(r *rig) {
	r.admit("first", "second")
	r.supply("first")
	r.start("connect", members{"address": r.proxy.Addr().String()}).done()
	r.start("create", members{"session_id": r.sessionID, "handlers": []string{"tool", "permission"}}).done()
	asked, tool := r.approved()
	r.awaitCalls(r.proxy.calls, "Watch", 0)

	// Both streams are refused, and come back with the next token.
	r.supply("second")
	r.admit("second")
	r.awaitCalls(r.proxy.calls, "Watch", 1)
	r.awaitCalls(r.proxy.calls, "GetCallback", 0)

	// An answer outlasts a function that fails for a while, and then gives a token that has just expired.
	r.supply("", "", "first", "second")
	tool.returns("renewed")
	asked.says("renewed")

	// The function has nothing better than the token that is revoked.
	asked = r.ask(lookupSeven)
	permission := r.called("permission", "custom-tool")
	r.admit("third")
	asked.isUnauthenticated()
	permission.isCancelled()
	r.start("close", nil).done()
	harness.Try(r.direct.Session.Abort(harness.Context(r.t), &v1.AbortRequest{SessionId: r.sessionID})).Must(r.t)

	r.revokeAFixedToken()
}

// The session has no handlers, so only the turn's own stream can tell it.
func (r *rig) revokeAFixedToken() {
	r.start("connect", members{"address": r.proxy.Addr().String(), "token": "third"}).done()
	r.start("serve", members{"handlers": []string{"tool", "permission"}}).done()
	r.start("open", members{"session_id": r.sessionID, "handlers": []string{}}).done()
	waiting := r.start("wait", nil)
	asked, tool := r.approved()
	r.admit("fourth")
	waiting.isUnauthenticated()
	asked.isUnauthenticated()
	tool.isCancelled()
}
