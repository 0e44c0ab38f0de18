package e2e_test

import (
	"strings"
	"testing"

	"github.com/copilotd/copilotd/tests/harness"
)

// The runtime cannot be brought to raise these callbacks offline, so a tap does in its place.

type tappedRig struct {
	*kindRig
	tap *harness.Tap
}

// startTapped has the session "s" loaded.
func startTapped(t *testing.T, config string, flags ...string) *tappedRig {
	tap := harness.NewTap(t)
	r := &tappedRig{startKindRig(t, append(tap.Flags, flags...)...), tap}
	r.Create("s", r.config("%s", config))
	return r
}

func (r *tappedRig) start(request func(method, params string) (string, error), method, members string) func() string {
	params := "{" + strings.TrimSuffix(`"sessionId":"s",`+members, ",") + "}"
	done := meanwhile(func() (string, error) { return request(method, params) })
	return func() string { return done().Must(r.t) }
}

// Only an extension can declare a workflow, so the tap sends the requests itself.
func TestCallbackWorkflow(t *testing.T) {
	r := startTapped(t, "")
	const run = `"runId":"r","executionToken":"e"`
	for answer, want := range map[string]string{`workflow {execute {result_json: "[1]"}}`: `{"result":[1]}`, handlerFails: "out of order"} {
		done := r.start(r.tap.Inject, "workflow.execute", run+`,"name":"triage","args":{"n":9007199254740993}`)
		asked := r.next("workflow")
		wantText(t, "the arguments", asked.GetWorkflow().GetExecute().GetArgsJson(), "9007199254740993")
		r.refuses(asked, map[string]string{`workflow {abort {}}`: `takes "execute"`})
		r.answer(asked, answer)
		wantText(t, "the outcome", done(), want)
	}
	done := r.start(r.tap.Inject, "workflow.abort", run)
	r.answer(r.next("workflow"), `workflow {abort {}}`)
	wantText(t, "the outcome of an abort", done(), "{}")
}

// An installation starts from GitHub's catalogue, so the tap sends the request itself.
func (r *tappedRig) review() func() string {
	done := meanwhile(func() (string, error) {
		return r.tap.Inject("installations.confirm", `{"confirmationId":"`+leasedSecret+`","operationId":"o","reviewFingerprint":"print",
			"expiresAt":"2100-01-01T00:00:00Z","review":{"resource":"skill","review":{"action":"install","name":"knots"}}}`)
	})
	return func() string { return done().Must(r.t) }
}

func TestCallbackInstallationReview(t *testing.T) {
	r := startTapped(t, "", "--host-access")
	for answer, want := range map[string]string{`installation_review {decision: INSTALLATION_DECISION_CONFIRM}`: `"confirm"`, handlerFails: `"cancel"`} {
		done := r.review()
		asked := r.next("installation_review")
		if asked.GetSessionId() != "" || asked.GetInstallationReview().GetReview().GetSkill().GetReview().GetInstall().GetName() != "knots" {
			t.Errorf("got %v", asked)
		}
		r.refuses(asked, map[string]string{`installation_review {}`: "decision"})
		r.answer(asked, answer)
		wantText(t, "the outcome", done(), want, leasedSecret, `"print"`)
	}
	r.keepsSecret()
}

func TestCallbackInstallationNeedsHostAccess(t *testing.T) {
	wantText(t, "the outcome", startTapped(t, "").review()(), `"cancel"`)
}
