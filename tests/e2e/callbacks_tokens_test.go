package e2e_test

import (
	"testing"

	"google.golang.org/grpc/codes"

	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
	"github.com/copilotd/copilotd/tests/harness"
)

const (
	leasedSecret     = "gho_kept-from-the-disk"
	grantGitHubToken = `github_token {token {access_token: "` + leasedSecret + `" expires_in: 7200}}`
	asksGitHubToken  = `callbacks: CALLBACK_KIND_GITHUB_TOKEN`
)

func TestCallbackProviderToken(t *testing.T) {
	r := startKindRig(t)
	r.Create("s", r.config(`model: "m" provider {base_url: %q has_bearer_token_provider: true}`, r.model.URL))

	turn := r.Send("s", "hello")
	asked := r.next("provider_token")
	wantText(t, "the provider", asked.GetProviderToken().GetProviderName(), "default")
	r.answer(asked, handlerFails)

	// The runtime tries again after a failure.
	asked = r.next("provider_token")
	if requests := r.model.Requests(); len(requests) > 0 {
		t.Errorf("with no token the model got %v", requests[0].Header)
	}
	r.refuses(asked, map[string]string{`provider_token {}`: "must not be empty", `provider_token {token: "a\n"}`: "control character"})
	r.answer(asked, `provider_token {token: "`+leasedSecret+`"}`)
	r.text(turn)
	wantText(t, "the model's header", lastRequestTo(t, r.model).Header.Get("Authorization"), "Bearer "+leasedSecret)
	r.keepsSecret()
}

func TestCallbackGitHubTokenThroughServe(t *testing.T) {
	r := startOnGitHub(t, nil)
	for _, answer := range []string{handlerFails, `github_token {cancelled {}}`} {
		created := r.createMeanwhile("s", r.config(asksGitHubToken))
		r.answer(r.next("github_token"), answer)
		created().Refused(t, codes.FailedPrecondition, v1.ErrorReason_ERROR_REASON_RUNTIME_ERROR)
	}

	created := r.createMeanwhile("s", r.config(asksGitHubToken))
	asked := r.next("github_token")
	r.refuses(asked, map[string]string{
		`github_token {token {access_token: "gho_brief" expires_in: 3600}}`: "more than 3600",
		`github_token {token {expires_in: 7200}}`:                           "must not be empty",
		`github_token {}`: "github_token",
	})
	r.answer(asked, grantGitHubToken)
	created().Must(t)
	wantText(t, "the model's header", r.seen("s").Header.Get("Authorization"), "Bearer "+leasedSecret)
	r.keepsSecret()
}

func TestCallbackGitHubTokenComesBeforeOpened(t *testing.T) {
	r := startOnGitHub(t, nil)
	r.worker.Cut()
	stream := harness.Try(r.Session.Attach(r.ctx())).Must(t)
	send := func(request *v1.AttachRequest) {
		if err := stream.Send(request); err != nil {
			t.Fatal(err)
		}
	}
	send(fromText(t, &v1.AttachRequest{}, `open {handlers {all: true} create {session_id: "s" config {%s}}}`, asksGitHubToken))
	asked := harness.Try(stream.Recv()).Must(t).GetCallback()
	if asked.GetGithubToken() == nil {
		t.Fatalf("the first frame is not the token's callback: %v", asked)
	}
	send(&v1.AttachRequest{Command: &v1.AttachRequest_Respond{Respond: r.reply(asked, grantGitHubToken)}})
	for frame := (&v1.AttachResponse{}); frame.GetOpened() == nil; {
		frame = harness.Try(stream.Recv()).Must(t)
	}
	wantText(t, "the model's header", r.seen("s").Header.Get("Authorization"), "Bearer "+leasedSecret)
}
