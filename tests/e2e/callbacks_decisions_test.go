package e2e_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"

	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
	"github.com/copilotd/copilotd/tests/harness"
)

func (r *kindRig) proposePlan(id, config string) *v1.Turn {
	r.t.Helper()
	r.Create(id, r.config(`callbacks: CALLBACK_KIND_PLAN_EXIT %s`, config))
	request := fromText(r.t, &v1.SendRequest{}, `session_id: %q message {agent_mode: SEND_AGENT_MODE_PLAN prompt: %q}`,
		id, `call exit_plan_mode {"summary":"Paint it blue."}`)
	return harness.Try(r.Session.Send(r.ctx(), request)).Must(r.t).GetTurn()
}

// planOutcome is what the runtime has recorded of the plan's tool call.
func (r *kindRig) planOutcome(turn *v1.Turn) string {
	r.t.Helper()
	r.Await(turn)
	outcome := ""
	for _, e := range r.events(turn.GetSessionId(), "tool.execution_complete") {
		outcome += e.GetToolExecutionComplete().GetResult().GetContent() + e.GetToolExecutionComplete().GetError().GetMessage()
	}
	return outcome
}

func TestCallbackPlanExit(t *testing.T) {
	r := startKindRig(t)
	const leftPlanMode = "Exited plan mode"

	turn := r.proposePlan("approved", "")
	plan := r.next("plan_exit")
	listed := harness.Try(r.Session.ListCallbacks(r.ctx(), &v1.ListCallbacksRequest{})).Must(t).GetCallbacks()
	if plan.GetPlanExit().GetSummary() != "Paint it blue." || plan.GetTurnId() != turn.GetTurnId() || len(listed) != 1 {
		t.Errorf("got %v, and the list %v", plan, listed)
	}
	r.refuses(plan, map[string]string{
		`plan_exit {approved: true selected_action: EXIT_PLAN_MODE_ACTION_AUTOPILOT_FLEET}`: "one of the request's actions",
		`plan_exit {selected_action: EXIT_PLAN_MODE_ACTION_INTERACTIVE}`:                    "only an approval",
		`command {}`: `takes "plan_exit"`,
	})
	r.answer(plan, `plan_exit {approved: true selected_action: EXIT_PLAN_MODE_ACTION_INTERACTIVE}`)
	wantText(t, "an approved plan", r.planOutcome(turn), leftPlanMode, "interactive mode")

	turn = r.proposePlan("returned", "")
	r.answer(r.next("plan_exit"), `plan_exit {feedback: "Make it green."}`)
	wantText(t, "a plan sent back", r.planOutcome(turn), "Make it green.", "!"+leftPlanMode)

	turn = r.proposePlan("aborted", "")
	r.next("plan_exit")
	harness.Try(r.Session.Abort(r.ctx(), &v1.AbortRequest{SessionId: "aborted"})).Must(t)
	wantText(t, "an aborted plan", r.planOutcome(turn), "!"+leftPlanMode)

	turn = r.proposePlan("silence", "callback_timeout {nanos: 1000000}")
	wantText(t, "a plan that nobody saw", r.planOutcome(turn), "not approved", "!"+leftPlanMode)
}

// inFrontOf serves a copy of a server, except for the requests that intercept answers and with each body edited.
func inFrontOf(t *testing.T, server string, intercept func(http.ResponseWriter, *http.Request) bool, edit *strings.Replacer) string {
	proxy := httputil.NewSingleHostReverseProxy(harness.Try(url.Parse(server)).Must(t))
	proxy.ModifyResponse = func(response *http.Response) error {
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		response.Header.Del("Content-Length")
		response.Body = io.NopCloser(bytes.NewBufferString(edit.Replace(string(body))))
		return err
	}
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if intercept == nil || !intercept(w, request) {
			proxy.ServeHTTP(w, request)
		}
	}))
	t.Cleanup(front.Close)
	return front.URL
}

// startOnGitHub runs a daemon whose runtime reaches only the fake of GitHub, and its models through inFrontOf.
func startOnGitHub(t *testing.T, intercept func(http.ResponseWriter, *http.Request) bool, edits ...string) *kindRig {
	t.Parallel()
	model := harness.StartModel(t, callOnRequest)
	github := harness.StartGitHub(t, model)
	r := &configRig{Daemon: harness.New(t, nil, "--model", harness.GitHubModel), t: t, model: model}
	r.Env = append(github.Env(), "COPILOT_API_URL="+inFrontOf(t, github.URL, intercept, strings.NewReplacer(edits...)))
	return serveKinds(r)
}

func limitRate(w http.ResponseWriter, request *http.Request) bool {
	if request.URL.Path != "/chat/completions" {
		return false
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Retry-After", "86400")
	w.WriteHeader(http.StatusTooManyRequests)
	fmt.Fprint(w, `{"error":{"code":"user_weekly_rate_limited","message":"No more this week."}}`)
	return true
}

func TestCallbackAutoModeSwitch(t *testing.T) {
	r := startOnGitHub(t, limitRate)
	config := r.config(`callbacks: CALLBACK_KIND_AUTO_MODE_SWITCH github {token: "gho_ana"}`)

	r.Create("failed", config)
	turn := r.Send("failed", "hello")
	r.answer(r.next("auto_mode_switch"), handlerFails)
	if ended := r.Await(turn); ended.GetState() != v1.TurnState_TURN_STATE_FAILED || len(r.events("failed", "session.model_change")) > 0 {
		t.Errorf("by default the turn is %v, after %v", ended, r.events("failed", "session.model_change"))
	}

	r.Create("yes", config)
	turn = r.Send("yes", "hello")
	offer := r.next("auto_mode_switch")
	wantText(t, "the offer", offer.GetAutoModeSwitch().GetErrorCode(), "user_weekly_rate_limited")
	r.refuses(offer, map[string]string{
		`auto_mode_switch {}`: "response",
		`auto_mode_switch {response: AUTO_MODE_SWITCH_RESPONSE_YES_ALWAYS}`: "needs host access",
	})
	r.answer(offer, `auto_mode_switch {response: AUTO_MODE_SWITCH_RESPONSE_YES}`)
	r.Await(turn)
	if changes := r.events("yes", "session.model_change"); len(changes) != 1 || changes[0].GetSessionModelChange().GetNewModel() != "auto" {
		t.Errorf("after a yes the model's changes are %v", changes)
	}
	r.Kill()
	r.Start()
	for id, model := range map[string]string{"yes": "auto", "failed": harness.GitHubModel} {
		wantSame(t, "the model of "+id+" after a restart", r.currentModel(id), model)
	}
}

func TestCallbackSessionLimits(t *testing.T) {
	// Each call of the model costs 100 credits.
	r := startOnGitHub(t, nil, `"usage":{`, `"copilot_usage":{"token_details":[],"total_nano_aiu":100000000000},"usage":{`)
	exhaust := func(id string) (*v1.Turn, *v1.Callback) {
		r.Create(id, r.config(`callbacks: CALLBACK_KIND_SESSION_LIMITS github {token: "gho_ana"} policy {limits {max_ai_credits: 50}}`))
		r.Ask(id, "hello")
		return r.Send(id, "again"), r.next("session_limits")
	}
	const action = "session_limits {action: UI_SESSION_LIMITS_EXHAUSTED_RESPONSE_ACTION_"

	turn, limit := exhaust("capped")
	if got := limit.GetSessionLimits(); got.GetUsedAiCredits() != 100 || got.GetMaxAiCredits() != 50 {
		t.Errorf("got %v", limit)
	}
	r.answer(limit, handlerFails)
	if ended := r.Await(turn); len(r.model.Requests()) != 1 {
		t.Errorf("by default the model was called %d times, and the turn is %v", len(r.model.Requests()), ended)
	}

	turn, limit = exhaust("raised")
	r.refuses(limit, map[string]string{
		action + `ADD}`:                      "additional_ai_credits",
		action + `SET max_ai_credits: -1}`:   "max_ai_credits",
		action + `CANCEL max_ai_credits: 9}`: "max_ai_credits",
	})
	r.answer(limit, action+`ADD additional_ai_credits: 1000}`)
	wantText(t, "the answer with more credits", r.text(turn), "950 AI credits")
}
