package e2e_test

import (
	"context"
	"strconv"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
	"github.com/copilotd/copilotd/mockmodel"
	"github.com/copilotd/copilotd/tests/harness"
)

// Prompts for obey.
const (
	lookupPrompt = `call lookup {"id":7}`
	holdPrompt   = "hold"
)

// obey is a model that does what the prompt says:
//
//	call NAME ARGUMENTS   calls the tool, then answers with its result, whole
//	count N               answers "0 1 2 ...", one delta for each number
//	hold                  sends one delta and never finishes
//
// It echoes any other prompt.
func obey(_ context.Context, request mockmodel.Request) mockmodel.Reply {
	switch verb, rest, _ := strings.Cut(request.Prompt(), " "); verb {
	case "call":
		if results := request.ToolResults(); len(results) > 0 {
			return mockmodel.Reply{Chunks: results}
		}
		name, arguments, _ := strings.Cut(rest, " ")
		return mockmodel.Reply{ToolCalls: []mockmodel.ToolCall{{Name: name, Arguments: arguments}}}
	case "count":
		n, _ := strconv.Atoi(rest)
		return mockmodel.Reply{Text: countTo(n)}
	case holdPrompt:
		return mockmodel.Reply{Text: "holding on", Stall: mockmodel.AfterChunks(1)}
	default:
		return mockmodel.Reply{Text: request.Prompt()}
	}
}

func countTo(n int) string {
	numbers := make([]string, n)
	for i := range numbers {
		numbers[i] = strconv.Itoa(i)
	}
	return strings.Join(numbers, " ")
}

// startObedient starts a daemon whose model is obey.
func startObedient(t *testing.T, flags ...string) (*harness.Daemon, *harness.Model) {
	t.Helper()
	model := harness.StartModel(t, obey)
	return harness.Start(t, model, flags...), model
}

// newestRequest is the last thing that the model was sent.
func newestRequest(t *testing.T, model *harness.Model) mockmodel.Request {
	t.Helper()
	requests := model.Requests()
	if len(requests) == 0 {
		t.Fatal("the model was never called")
	}
	return requests[len(requests)-1]
}

// promptsIn lists the prompts of the conversation that a model was sent.
func promptsIn(request mockmodel.Request) (prompts []string) {
	for _, message := range request.Messages {
		if prompt := message.Prompt(); prompt != "" {
			prompts = append(prompts, prompt)
		}
	}
	return prompts
}

func saying(prompt string) *v1.UserMessage { return &v1.UserMessage{Prompt: prompt} }

// runLookup runs a turn that calls a tool, approves it and gives it a result.
func runLookup(t *testing.T, s *harness.Stream, prompt, result string) *v1.Turn {
	t.Helper()
	turn := s.Prompt(prompt)
	s.Respond(harness.Approve(s.Callback(permissionKind)))
	s.Respond(harness.ToolText(s.Callback(toolKind), result))
	return harness.Completed(t, s.Await(turn))
}

// listedCallback waits until ListCallbacks shows a session's one pending callback, of this kind.
func listedCallback(t *testing.T, d *harness.Daemon, sessionID string, kind v1.CallbackKind) *v1.Callback {
	t.Helper()
	ctx := harness.Context(t)
	var pending []*v1.Callback
	harness.Eventually(t, "a pending "+kind.String(), func() bool {
		pending = harness.Try(d.Session.ListCallbacks(ctx, &v1.ListCallbacksRequest{SessionId: sessionID})).Must(t).GetCallbacks()
		return len(pending) == 1 && pending[0].GetKind() == kind
	})
	return pending[0]
}

// wantInvalid fails the test unless a call was refused with a message that names the field.
func wantInvalid(t *testing.T, err error, field string) {
	t.Helper()
	message := harness.Try(0, err).Refused(t, codes.InvalidArgument, v1.ErrorReason_ERROR_REASON_INVALID_REQUEST)
	if !strings.Contains(message, field) {
		t.Errorf("the message %q does not name %s", message, field)
	}
}

// wantNoSession fails the test unless a call was refused for want of its session.
func wantNoSession(t *testing.T, err error) {
	t.Helper()
	harness.Try(0, err).Refused(t, codes.NotFound, v1.ErrorReason_ERROR_REASON_SESSION_NOT_FOUND)
}

// errorOf keeps the error of a call.
func errorOf[T any](_ T, err error) error { return err }
