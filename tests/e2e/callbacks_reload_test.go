package e2e_test

import (
	"testing"

	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
	"github.com/copilotd/copilotd/tests/harness"
)

// The first reload creates the session again, since it has no history. The second resumes it, and then the runtime's
// request names no session.
func TestCallbackGitHubTokenIsAskedAgainOnAReload(t *testing.T) {
	r := startOnGitHub(t, nil)
	created := r.createMeanwhile("s", r.config(asksGitHubToken))
	r.answer(r.next("github_token"), grantGitHubToken)
	created().Must(t)

	for _, token := range []string{"gho_second", "gho_third"} {
		harness.Try(r.Session.Disconnect(r.ctx(), &v1.DisconnectRequest{SessionId: "s"})).Must(t)
		turn := r.Send("s", "hello")
		r.answer(r.next("github_token"), `github_token {token {access_token: "`+token+`" expires_in: 7200}}`)
		r.text(turn)
		wantText(t, "the header after a reload", lastRequestTo(t, r.model).Header.Get("Authorization"), "Bearer "+token)
	}
}
