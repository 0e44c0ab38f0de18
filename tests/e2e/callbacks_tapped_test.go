package e2e_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/copilotd/copilotd/tests/harness"
)

// The callbacks here follow from calls of the runtime that the daemon does not serve, so a tap makes those.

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

func TestCallbackCommand(t *testing.T) {
	r := startTapped(t, `ui {commands {name: "deploy"}}`)
	for answer, want := range map[string]string{`command {}`: "!error", handlerFails: "out of order", `error: ""`: "The command failed."} {
		done := r.start(r.tap.Call, "session.commands.execute", `"commandName":"deploy","args":"to staging"`)
		asked := r.next("command")
		wantText(t, "the arguments", asked.GetCommand().GetArgs(), "to staging")
		r.answer(asked, answer)
		wantText(t, "the outcome of "+answer, done(), want)
	}
}

func TestCallbackQueuedCommand(t *testing.T) {
	r := startTapped(t, `callbacks: CALLBACK_KIND_QUEUED_COMMAND`)
	for _, command := range []string{"/first", "/second", "/third"} {
		r.start(r.tap.Call, "session.commands.enqueue", fmt.Sprintf(`"command":%q`, command))()
	}
	first := r.next("queued_command")
	r.refuses(first, map[string]string{`queued_command {}`: "queued_command"})
	r.answer(first, handlerFails)

	second := r.next("queued_command")
	wantText(t, "the command after a default", second.GetQueuedCommand().GetCommand(), "/second")
	r.answer(second, `queued_command {handled {stop_processing_queue: true}}`)
	harness.Eventually(t, "the queue to be dropped", func() bool {
		return !strings.Contains(r.start(r.tap.Call, "session.queue.pendingItems", "")(), "/third")
	})
	r.start(r.tap.Call, "session.commands.enqueue", `"command":"/fourth"`)()
	wantText(t, "the command after a stop", r.next("queued_command").GetQueuedCommand().GetCommand(), "/fourth")
}

func TestCallbackCanvasClose(t *testing.T) {
	r := startTapped(t, servesMap)
	turn := r.Send("s", openMap)
	r.answer(r.next("canvas"), mapIsOpen)
	r.text(turn)

	done := r.start(r.tap.Call, "session.canvas.close", `"instanceId":"one"`)
	r.answer(r.next("canvas"), `canvas {close {}}`)
	wantText(t, "the outcome", done(), "!message")
	harness.Eventually(t, "the canvas to close", func() bool { return len(r.session().GetOpenCanvases()) == 0 })
}

func TestCallbackTaskCancel(t *testing.T) {
	r := startTapped(t, "")
	task := r.start(r.tap.Call, "session.tasks.register", `"type":"client","clientTaskId":"build","description":"A build.","cancellable":true`)()
	id := regexp.MustCompile(`"id":"[^"]+"`).FindString(task)
	if id == "" {
		t.Fatalf("the task was not registered: %s", task)
	}
	for _, step := range [][2]string{{handlerFails, `"cancelled":false`}, {`task_cancel {cancelled: true}`, `"cancelled":true`}} {
		done := r.start(r.tap.Call, "session.tasks.cancel", id)
		asked := r.next("task_cancel")
		wantText(t, "the task", asked.GetTaskCancel().GetClientTaskId(), "build")
		r.answer(asked, step[0])
		wantText(t, "the outcome", done(), step[1])
	}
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
