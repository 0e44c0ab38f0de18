package e2e_test

import (
	"context"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
	"github.com/copilotd/copilotd/tests/harness"
)

// kindRig is a configRig with a worker that takes every callback. Answers are written in protobuf's text format.
type kindRig struct {
	*configRig
	worker *harness.Worker
}

func startKindRig(t *testing.T, flags ...string) *kindRig {
	t.Helper()
	return serveKinds(newConfigRig(t, flags...))
}

func serveKinds(r *configRig) *kindRig {
	r.t.Helper()
	r.Start()
	return &kindRig{configRig: r, worker: r.Serve(handleAll)}
}

func (r *kindRig) ctx() context.Context { return harness.Context(r.t) }

// next returns the next callback, which must be of the kind with this arm.
func (r *kindRig) next(arm string) *v1.Callback {
	r.t.Helper()
	return r.worker.Callback(kindOfArm(arm))
}

func kindOfArm(arm string) v1.CallbackKind {
	return v1.CallbackKind(v1.CallbackKind_value["CALLBACK_KIND_"+strings.ToUpper(arm)])
}

func (r *kindRig) reply(to *v1.Callback, answer string) *v1.RespondRequest {
	r.t.Helper()
	return fromText(r.t, &v1.RespondRequest{}, "session_id: %q callback_id: %q %s", to.GetSessionId(), to.GetCallbackId(), answer)
}

func (r *kindRig) answer(to *v1.Callback, answer string) {
	r.t.Helper()
	r.worker.Respond(r.reply(to, answer))
}

const handlerFails = `error: "out of order"`

// refuses checks that each answer is refused, with a message that has the text that it maps to.
func (r *kindRig) refuses(to *v1.Callback, answers map[string]string) {
	r.t.Helper()
	for answer, why := range answers {
		if refusal := r.worker.TryRespond(r.reply(to, answer)); !strings.Contains(refusal.GetMessage(), why) {
			r.t.Fatalf("%s got %v, want a refusal with %q", answer, refusal, why)
		}
	}
}

// answerTheRest gives the worker to a goroutine, for callbacks that the runtime repeats as it sees fit.
func (r *kindRig) answerTheRest(answer func(*v1.Callback) *v1.RespondRequest) {
	worker := r.worker
	go func() {
		for err := error(nil); err == nil; err = worker.Next() {
			for _, callback := range worker.Callbacks {
				request := proto.CloneOf(answer(callback))
				request.SessionId, request.CallbackId = callback.GetSessionId(), callback.GetCallbackId()
				worker.Command(&v1.ServeRequest{Command: &v1.ServeRequest_Respond{Respond: request}})
			}
			worker.Callbacks = nil
		}
	}()
}

// answerOnly is answerTheRest with one answer for one session, and a handler's failure for any other.
func (r *kindRig) answerOnly(id, answer string) {
	answers := map[bool]*v1.RespondRequest{true: r.reply(nil, answer), false: r.reply(nil, handlerFails)}
	r.answerTheRest(func(c *v1.Callback) *v1.RespondRequest { return answers[c.GetSessionId() == id] })
}

// text waits for a turn, which must complete.
func (r *kindRig) text(turn *v1.Turn) string {
	r.t.Helper()
	return harness.Completed(r.t, r.Await(turn)).GetText()
}

// createMeanwhile starts a creation that may wait for callbacks.
func (r *kindRig) createMeanwhile(id string, config *v1.SessionConfig) func() harness.Result[*v1.CreateSessionResponse] {
	return meanwhile(func() (*v1.CreateSessionResponse, error) {
		return r.Client.CreateSession(r.ctx(), &v1.CreateSessionRequest{SessionId: id, Config: config})
	})
}

// meanwhile starts a call that waits for a callback, and returns what waits for the call.
func meanwhile[T any](call func() (T, error)) func() harness.Result[T] {
	done := make(chan harness.Result[T], 1)
	go func() { done <- harness.Try(call()) }()
	return func() harness.Result[T] { return <-done }
}

// keepsSecret stops the daemon, and checks that leasedSecret is in no file, before or after that, nor in the log.
func (r *kindRig) keepsSecret() {
	r.t.Helper()
	files := filesHolding(r.t, r.DataDir, leasedSecret)
	r.worker.Cut()
	r.Stop()
	if files = append(files, filesHolding(r.t, r.DataDir, leasedSecret)...); len(files) > 0 {
		r.t.Errorf("the secret is in %v", files)
	}
	wantText(r.t, "the log", r.Log(), "!"+leasedSecret)
}
