package parity

import (
	"fmt"

	copilot "github.com/github/copilot-sdk/go"

	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
	"github.com/copilotd/copilotd/tests/harness"
)

// A step is something that a client does, in each side's terms.
type step struct {
	sdk    func(*sdkRun)
	daemon func(*daemonRun)
}

func steps(list ...step) []step { return list }

func say(prompt string) step {
	return send(copilot.MessageOptions{Prompt: prompt}, fmt.Sprintf("prompt: %q", prompt))
}

func send(options copilot.MessageOptions, message string) step {
	return step{func(r *sdkRun) { r.send(options) }, func(r *daemonRun) { r.send(message) }}
}

// abortAt starts a turn, and aborts it at the first event of a type.
func abortAt(eventType string) step {
	return step{
		func(r *sdkRun) {
			harness.Try(r.session.SendPrompt(r.ctx, "Start")).Must(r.t)
			r.await(eventType, 1)
			check(r.t, r.session.Abort(r.ctx))
			r.await("session.idle", 1)
		},
		func(r *daemonRun) {
			turn := r.start(`prompt: "Start"`)
			r.await(eventType, 1)
			harness.Try(r.session.Abort(r.ctx, &v1.AbortRequest{SessionId: r.id})).Must(r.t)
			r.finish(turn)
		},
	}
}

// resume unloads the session and loads it again.
var resume = step{
	func(r *sdkRun) {
		check(r.t, r.session.Disconnect())
		r.session = harness.Try(r.client.ResumeSession(r.ctx, r.session.SessionID, r.resumeConfig())).Must(r.t)
	},
	func(r *daemonRun) {
		harness.Try(r.session.Disconnect(r.ctx, &v1.DisconnectRequest{SessionId: r.id})).Must(r.t)
		harness.Eventually(r.t, "the session to unload", func() bool {
			return !harness.Try(r.client.GetSession(r.ctx, &v1.GetSessionRequest{SessionId: r.id})).Must(r.t).GetSession().GetLoaded()
		})
		harness.Try(r.client.ResumeSession(r.ctx, &v1.ResumeSessionRequest{SessionId: r.id})).Must(r.t)
	},
}

var setModel = step{
	func(r *sdkRun) { check(r.t, r.session.SetModel(r.ctx, r.scenario.name+".second", nil)) },
	func(r *daemonRun) {
		harness.Try(r.session.SetModel(r.ctx, &v1.SetModelRequest{SessionId: r.id, Model: r.scenario.name + ".second"})).Must(r.t)
	},
}

func setTools(tools []copilot.Tool, request string) step {
	return step{
		func(r *sdkRun) { check(r.t, r.session.SetTools(r.ctx, tools)) },
		func(r *daemonRun) {
			request := parse(r, &v1.SetToolsRequest{}, request)
			request.SessionId = r.id
			harness.Try(r.session.SetTools(r.ctx, request)).Must(r.t)
		},
	}
}

var logWarning = step{
	func(r *sdkRun) {
		check(r.t, r.session.Log(r.ctx, "Low on disk", &copilot.LogOptions{Level: "warning"}))
	},
	func(r *daemonRun) {
		request := &v1.LogRequest{SessionId: r.id, Message: "Low on disk", Level: v1.LogLevel_LOG_LEVEL_WARNING}
		harness.Try(r.session.Log(r.ctx, request)).Must(r.t)
	},
}
