package e2e_test

import (
	"testing"

	"google.golang.org/grpc/codes"

	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
	"github.com/copilotd/copilotd/tests/harness"
)

const (
	takesForms = `callbacks: CALLBACK_KIND_ELICITATION `
	seatsForm  = `{"type":"object","properties":{"seats":{"type":"integer","minimum":1}},"required":["seats"]}`
)

func acceptForm(content string) string {
	return `elicitation {action: ELICIT_ACTION_ACCEPT content_json: '` + content + `'}`
}

func (r *kindRig) confirmMeanwhile() func() harness.Result[*v1.ConfirmResponse] {
	return meanwhile(func() (*v1.ConfirmResponse, error) {
		return r.Session.Confirm(r.ctx(), &v1.ConfirmRequest{SessionId: "s", Message: "Sure?"})
	})
}

func TestCallbackElicitationFromTheAgent(t *testing.T) {
	r := startKindRig(t)
	r.Create("s", r.config(takesForms+`ui {ask_user_variant: ASK_USER_VARIANT_ELICITATION}`))
	const ask = `call ask_user {"message":"How many?","requestedSchema":` + seatsForm + `}`

	turn := r.Send("s", ask)
	form := r.next("elicitation")
	if form.GetElicitation().GetMessage() != "How many?" || form.GetTurnId() != turn.GetTurnId() {
		t.Errorf("got %v", form)
	}
	r.answer(form, acceptForm(`{"seats":417}`))
	wantText(t, "an accepted form", r.text(turn), "417")

	turn = r.Send("s", ask)
	r.answer(r.next("elicitation"), handlerFails)
	wantText(t, "the default", r.text(turn), "cancel")

	turn = r.Send("s", ask)
	r.next("elicitation")
	harness.Try(r.Session.Abort(r.ctx(), &v1.AbortRequest{SessionId: "s"})).Must(t)
	if ended := r.Await(turn); ended.GetState() != v1.TurnState_TURN_STATE_ABORTED {
		t.Errorf("after an abort the turn is %v", ended)
	}
}

func TestCallbackElicitChecksItsAnswerAndOutlivesTurns(t *testing.T) {
	r := startKindRig(t)
	r.Create("plain", nil)
	request := &v1.ElicitRequest{SessionId: "plain", Message: "How many?", SchemaJson: seatsForm}
	harness.Try(r.Session.Elicit(r.ctx(), request)).Refused(t, codes.FailedPrecondition, v1.ErrorReason_ERROR_REASON_NOT_ENABLED)

	if session := r.Create("s", r.config(takesForms)); !session.GetCapabilities().GetUi().GetElicitation() {
		t.Errorf("the session's capabilities are %v", session.GetCapabilities())
	}
	request.SessionId = "s"
	elicited := meanwhile(func() (*v1.ElicitResponse, error) { return r.Session.Elicit(r.ctx(), request) })
	form := r.next("elicitation")
	r.refuses(form, map[string]string{
		acceptForm(``):                     "seats",
		acceptForm(`{"seats":0}`):          "schema",
		acceptForm(`{"seats":1,"a":{}}`):   "each value must be",
		acceptForm(`[]`):                   "must be a JSON object",
		`elicitation {content_json: "{}"}`: "action",
		`elicitation {action: ELICIT_ACTION_DECLINE content_json: "{}"}`: "only an accepted form",
	})
	r.Ask("s", "hello")
	r.answer(form, acceptForm(`{"seats":3}`))
	if got := elicited().Must(t); got.GetAction() != v1.ElicitAction_ELICIT_ACTION_ACCEPT || got.GetContentJson() != `{"seats":3}` {
		t.Errorf("got %v", got)
	}
}

func TestCallbackConfirmSelectAndInput(t *testing.T) {
	r := startKindRig(t)
	r.Create("s", r.config(takesForms))
	for answer, want := range map[string]bool{
		acceptForm(`{"confirmed":true}`):              true,
		acceptForm(`{"confirmed":false}`):             false,
		`elicitation {action: ELICIT_ACTION_DECLINE}`: false,
		handlerFails: false,
	} {
		confirmed := r.confirmMeanwhile()
		r.answer(r.next("elicitation"), answer)
		if got := confirmed().Must(t).GetConfirmed(); got != want {
			t.Errorf("%s confirms: %t", answer, got)
		}
	}

	selected := meanwhile(func() (*v1.SelectResponse, error) {
		return r.Session.Select(r.ctx(), &v1.SelectRequest{SessionId: "s", Message: "Which?", Options: []string{"tea", "coffee"}})
	})
	form := r.next("elicitation")
	r.refuses(form, map[string]string{acceptForm(`{"selection":"milk"}`): "schema"})
	r.answer(form, acceptForm(`{"selection":"tea"}`))
	wantText(t, "the selection", selected().Must(t).GetSelection(), "tea")

	written := meanwhile(func() (*v1.InputResponse, error) {
		return r.Session.Input(r.ctx(), &v1.InputRequest{SessionId: "s", Message: "Name?", Title: "Your name", MinLength: new(uint32(3))})
	})
	form = r.next("elicitation")
	wantText(t, "the form", form.GetElicitation().GetRequestedSchema().String(), "Your name")
	r.refuses(form, map[string]string{acceptForm(`{"value":"Al"}`): "schema"})
	r.answer(form, acceptForm(`{"value":"Alma"}`))
	wantText(t, "the input", written().Must(t).GetValue(), "Alma")
}

// The runtime deadlocks a session that is resumed while a dialog is open.
func TestCallbackAnOpenDialogDeadlocksNothing(t *testing.T) {
	r := startKindRig(t)
	r.Create("s", r.config(takesForms))

	confirmed, form := r.confirmMeanwhile(), r.next("elicitation")
	harness.Try(r.Client.ResumeSession(r.ctx(), &v1.ResumeSessionRequest{SessionId: "s"})).Must(t)
	harness.Try(r.Client.ResumeSession(r.ctx(), &v1.ResumeSessionRequest{SessionId: "s", Config: r.config(takesForms)})).
		Refused(t, codes.FailedPrecondition, v1.ErrorReason_ERROR_REASON_SESSION_BUSY)
	harness.Try(r.Session.Disconnect(r.ctx(), &v1.DisconnectRequest{SessionId: "s"})).Must(t)

	r.answer(form, acceptForm(`{"confirmed":true}`))
	if !confirmed().Must(t).GetConfirmed() {
		t.Error("the dialog did not outlast a resume and a disconnect")
	}
	harness.Eventually(t, "the session to be unloaded", func() bool { return !r.session().GetLoaded() })
	wantText(t, "the next turn", r.Ask("s", "hello"), "hello")
}
