package e2e_test

import (
	"strings"
	"testing"

	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
	"github.com/copilotd/copilotd/tests/harness"
)

func TestCallbackPromptTransform(t *testing.T) {
	r := startKindRig(t)
	config := r.config(`system_message {customize {sections {
		values {key: "tone" value {transform {}}} values {key: "safety" value {transform {}}}}}}`)

	created := r.createMeanwhile("changed", config)
	asked := r.next("prompt_transform")
	sections := asked.GetPromptTransform().GetSections()
	if sections["tone"] == "" || sections["safety"] == "" {
		t.Fatalf("got %v", asked)
	}
	r.refuses(asked, map[string]string{`prompt_transform {sections {key: "identity" value: "x"}}`: "no section"})
	const rewrite = `prompt_transform {sections {key: "tone" value: "Speak like a sailor."}}`
	r.answer(asked, rewrite)
	r.answerOnly("changed", rewrite)
	created().Must(t)
	r.Create("failed", config)

	// The runtime tidies blank lines, so only first lines are compared.
	tone, _, _ := strings.Cut(strings.TrimSpace(sections["tone"]), "\n")
	safety, _, _ := strings.Cut(strings.TrimSpace(sections["safety"]), "\n")
	wantText(t, "the changed message", r.seen("changed").Messages[0].Content, "Speak like a sailor.", "!"+tone, safety)
	wantText(t, "the default", r.seen("failed").Messages[0].Content, tone, safety)
}

func TestCallbackSkill(t *testing.T) {
	r := startKindRig(t)
	config := r.config(`callbacks: CALLBACK_KIND_SKILL`)
	created := r.createMeanwhile("s", config)
	asked := r.next("skill")
	r.refuses(asked, map[string]string{
		`skill {read {}}`:                       `takes "list"`,
		`skill {list {skills {name: "../up"}}}`: "must match",
		`skill {list {skills {name: "a" description: "A."} skills {name: "A" description: "A."}}}`: "an earlier skill",
		`skill {list {skills {name: "a" description: "A." directory: "/srv/a"}}}`:                  "needs host access",
	})
	list := r.reply(asked, `skill {list {skills {name: "knots" description: "Ties knots."}}}`)
	read, failure := r.reply(nil, `skill {read {markdown: "Over, under and through."}}`), r.reply(nil, handlerFails)
	r.worker.Respond(list)
	r.answerTheRest(func(c *v1.Callback) *v1.RespondRequest {
		switch id, lists := c.GetSessionId(), c.GetSkill().GetList() != nil; {
		case lists && id != "unlisted":
			return list
		case id == "s" && c.GetSkill().GetRead().GetName() == "knots":
			return read
		}
		return failure
	})
	created().Must(t)
	r.Create("unread", config)
	r.Create("unlisted", config)

	for id, want := range map[string][]string{
		"s": {"Ties knots.", "Over, under and through."}, "unread": {"Ties knots.", "!Over, under"}, "unlisted": {"!Ties knots."},
	} {
		r.Ask(id, `call skill {"skill":"knots"}`)
		wantText(t, "what the model read in "+id, string(lastRequestTo(t, r.model).Body), want...)
	}
}

const (
	servesMap = `permission_policy: PERMISSION_POLICY_APPROVE_ALL
		ui {canvas_renderer: true canvases {id: "map" display_name: "Map" description: "A map." actions {name: "zoom"}}}`
	openMap   = `call open_canvas {"canvasId":"map","instanceId":"one","input":{"city":"Oslo"}}`
	mapIsOpen = `canvas {open {url: "https://maps.example/oslo" title: "Oslo"}}`
)

// session returns "s".
func (r *kindRig) session() *v1.Session {
	r.t.Helper()
	return harness.Try(r.Client.GetSession(r.ctx(), &v1.GetSessionRequest{SessionId: "s"})).Must(r.t).GetSession()
}

func TestCallbackCanvas(t *testing.T) {
	r := startKindRig(t)
	r.Create("s", r.config(servesMap))

	turn := r.Send("s", openMap)
	r.answer(r.next("canvas"), handlerFails)
	wantText(t, "the default", r.text(turn), "out of order")
	if session := r.session(); len(session.GetOpenCanvases()) > 0 || !session.GetCapabilities().GetUi().GetCanvases() {
		t.Errorf("after a failure the session is %v", session)
	}

	turn = r.Send("s", openMap)
	asked := r.next("canvas")
	if open := asked.GetCanvas().GetOpen(); open.GetInputJson() != `{"city":"Oslo"}` || open.GetSession().GetWorkingDirectory() != "" {
		t.Errorf("got %v", asked)
	}
	r.refuses(asked, map[string]string{`canvas {close {}}`: `takes "open"`})
	r.answer(asked, mapIsOpen)
	r.text(turn)
	if open := r.session().GetOpenCanvases(); len(open) != 1 || open[0].GetUrl() != "https://maps.example/oslo" {
		t.Errorf("the open canvases are %v", open)
	}

	turn = r.Send("s", `call invoke_canvas_action {"instanceId":"one","actionName":"zoom"}`)
	r.answer(r.next("canvas"), `canvas {action {value_json: '{"level":17}'}}`)
	wantText(t, "the action's result", r.text(turn), "level", "17")
}

// The runtime waits for a request's answer before it ends an aborted turn.
func TestCallbackAnAbortDoesNotWaitForACanvas(t *testing.T) {
	r := startKindRig(t)
	r.Create("s", r.config(servesMap+` callback_timeout {seconds: 3600}`))
	turn := r.Send("s", openMap)
	r.next("canvas")
	harness.Try(r.Session.Abort(r.ctx(), &v1.AbortRequest{SessionId: "s"})).Must(t)
	if ended := r.Await(turn); ended.GetState() != v1.TurnState_TURN_STATE_ABORTED {
		t.Errorf("the turn is %v", ended)
	}
	r.Ask("s", "hello")
}
