package e2e_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	runtimev1 "github.com/copilotd/copilotd/gen/copilotd/runtime/v1"
	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
	"github.com/copilotd/copilotd/mockmodel"
	"github.com/copilotd/copilotd/tests/harness"
)

// trafficRig is a daemon whose model is never to be reached, with a session "s".
type trafficRig struct {
	*harness.Daemon
	t     *testing.T
	model *harness.Model
	next  func() *v1.Callback
}

func startTrafficRig(t *testing.T, provider *runtimev1.ProviderConfig) *trafficRig {
	t.Helper()
	r := &trafficRig{t: t, model: harness.StartModel(t, mockmodel.Default())}
	r.Daemon = harness.Start(t, r.model, "--client-model-traffic", "--log-level", "debug")
	r.next = switchInbox(t, r.Daemon, v1.CallbackKind_CALLBACK_KIND_MODEL_TRAFFIC)
	provider.BaseUrl = r.model.URL
	r.Create("s", &v1.SessionConfig{Model: "mock", Provider: provider})
	t.Cleanup(func() {
		if len(r.model.Requests()) > 0 {
			t.Error("the runtime reached the model by itself")
		}
	})
	return r
}

type carrier struct {
	v1.ClientService_CarryModelRequestClient
	t      *testing.T
	cancel context.CancelFunc
}

func (r *trafficRig) carry(callback *v1.Callback) *carrier {
	ctx, cancel := context.WithCancel(harness.Context(r.t))
	c := &carrier{harness.Try(r.Client.CarryModelRequest(ctx)).Must(r.t), r.t, cancel}
	claim := &v1.ModelRequestClaim{CallbackId: callback.GetCallbackId(), LeaseToken: callback.GetLeaseToken()}
	c.put(&v1.CarryModelRequestRequest{Frame: &v1.CarryModelRequestRequest_Open{Open: claim}})
	return c
}

// put leaves a failure to the next read, which has the call's status.
func (c *carrier) put(frame *v1.CarryModelRequestRequest) { _ = c.Send(frame) }

func (c *carrier) start(status uint32) {
	response := &v1.ModelResponse{Status: status, Headers: []*v1.HttpHeader{{Name: "content-type", Value: "text/event-stream"}}}
	c.put(&v1.CarryModelRequestRequest{Frame: &v1.CarryModelRequestRequest_Response{Response: response}})
}

func (c *carrier) write(data string) {
	c.put(&v1.CarryModelRequestRequest{Frame: &v1.CarryModelRequestRequest_Chunk{Chunk: &v1.ModelResponseChunk{Data: []byte(data)}}})
}

// read joins pieces up to one that ends something.
func (c *carrier) read(ends func(*v1.CarryModelRequestResponse) bool) string {
	c.t.Helper()
	for whole := []byte{}; ; {
		piece := harness.Try(c.Recv()).Must(c.t)
		if whole = append(whole, piece.GetData()...); ends(piece) {
			return string(whole)
		}
	}
}

func (c *carrier) body() string { return c.read((*v1.CarryModelRequestResponse).GetLast) }

func (c *carrier) end() error {
	for {
		if _, err := c.Recv(); err != nil {
			return err
		}
	}
}

func streamedText(text string) string {
	return fmt.Sprintf(`data: {"id":"x","choices":[{"index":0,"delta":{"role":"assistant","content":%q}}]}`+"\n\n", text)
}

const streamedStop = `data: {"id":"x","choices":[{"index":0,"delta":{},"finish_reason":"stop"}]}` + "\n\ndata: [DONE]\n\n"

func wholeResponse(status uint32, contentType, body string) *v1.RespondRequest {
	return &v1.RespondRequest{Answer: &v1.RespondRequest_ModelTraffic{ModelTraffic: &v1.ModelResponse{
		Status: status, Headers: []*v1.HttpHeader{{Name: "content-type", Value: contentType}}, Body: []byte(body),
	}}}
}

func (r *trafficRig) wantText(turn *v1.Turn, want string) {
	r.t.Helper()
	if got := harness.Completed(r.t, r.Await(turn)).GetText(); got != want {
		r.t.Errorf("the answer is %q, want %q", got, want)
	}
}

func (r *trafficRig) wantNowhere(secret string) {
	r.t.Helper()
	err := filepath.WalkDir(r.DataDir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			if content, _ := os.ReadFile(path); bytes.Contains(content, []byte(secret)) {
				r.t.Errorf("%s holds the key", path)
			}
		}
		return err
	})
	if err != nil || strings.Contains(r.Log(), secret) {
		r.t.Errorf("the log holds the key, or the files cannot be read: %v", err)
	}
}

func TestAClientCarriesAModelRequestAndStreamsItsResponse(t *testing.T) {
	t.Parallel()
	const key = "sk-carried-key"
	r := startTrafficRig(t, &runtimev1.ProviderConfig{ApiKey: new(key)})
	s := r.Attach(harness.Open("s", nil))
	turn := s.Prompt("a prompt to find")
	callback := r.next()
	request := callback.GetModelTraffic()
	hasKey := slices.ContainsFunc(request.GetHeaders(), func(h *v1.HttpHeader) bool { return h.GetValue() == "Bearer "+key })
	if request.GetHttpMethod() != http.MethodPost || request.GetUrl() != r.model.URL+"/chat/completions" || request.GetSessionId() != "s" || !hasKey {
		t.Errorf("the request is %v", request)
	}
	stranger := r.carry(&v1.Callback{CallbackId: callback.GetCallbackId(), LeaseToken: "another"})
	harness.Try(stranger.Recv()).Refused(t, codes.FailedPrecondition, v1.ErrorReason_ERROR_REASON_LEASE_LOST)
	c := r.carry(callback)
	if !strings.Contains(c.body(), "a prompt to find") {
		t.Error("the body lacks the prompt")
	}
	harness.Try(r.carry(callback).Recv()).Refused(t, codes.FailedPrecondition, v1.ErrorReason_ERROR_REASON_CALLBACK_ALREADY_ANSWERED)

	c.start(http.StatusOK)
	c.write(streamedText("first "))
	s.Entry("a delta before the response ends", func(e *v1.Entry) bool { return e.GetEvent().GetAssistantMessageDelta() != nil })
	// One byte at a time divides a character, and shows any change of order.
	rest := streamedText("naïve") + streamedStop
	for i := range len(rest) {
		c.write(rest[i : i+1])
	}
	_ = c.CloseSend() // It always succeeds.
	// The runtime may hang up once it has read the last line.
	if err := c.end(); !errors.Is(err, io.EOF) && harness.Reason(err) != v1.ErrorReason_ERROR_REASON_CALLBACK_WITHDRAWN {
		t.Errorf("the call ended with %v", err)
	}
	r.wantText(turn, "first naïve")
	r.Stop()
	r.wantNowhere(key)
}

func TestAnAbortEndsTheCarriersCall(t *testing.T) {
	t.Parallel()
	r := startTrafficRig(t, &runtimev1.ProviderConfig{})
	r.Send("s", "hello")
	c := r.carry(r.next())
	c.body()
	harness.Try(r.Session.Abort(harness.Context(t), &v1.AbortRequest{SessionId: "s"})).Must(t)
	harness.Try(c.Recv()).Refused(t, codes.FailedPrecondition, v1.ErrorReason_ERROR_REASON_CALLBACK_WITHDRAWN)
}

func TestAFailedCarrierIsABadGatewayThatTheRuntimeTriesAgain(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(*trafficRig, *v1.Callback){
		"an error for an answer": func(r *trafficRig, callback *v1.Callback) {
			switchRespond(r.t, r.Daemon, callback, harness.HandlerError(callback, "no route")).Must(r.t)
		},
		"a cancelled call": func(r *trafficRig, callback *v1.Callback) {
			c := r.carry(callback)
			c.body()
			c.cancel()
		},
		"a chunk before the response": func(r *trafficRig, callback *v1.Callback) {
			c := r.carry(callback)
			c.write("early")
			harness.Try(0, c.end()).Refused(r.t, codes.InvalidArgument, v1.ErrorReason_ERROR_REASON_INVALID_REQUEST)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := startTrafficRig(t, &runtimev1.ProviderConfig{})
			open := harness.Open("s", nil)
			open.Filter = &v1.EventFilter{Include: []string{"model.call_failure"}}
			s := r.Attach(open)
			turn := s.Prompt("hello")
			fail(r, r.next())
			failure := s.Entry("a failed call", func(e *v1.Entry) bool { return e.GetEvent().GetModelCallFailure() != nil })
			if failure.GetEvent().GetModelCallFailure().GetStatusCode() != http.StatusBadGateway {
				t.Errorf("the runtime reports %v", failure)
			}
			switchRespond(t, r.Daemon, r.next(), wholeResponse(http.StatusOK, "text/event-stream", streamedText("at last")+streamedStop)).Must(t)
			r.wantText(turn, "at last")
		})
	}
}

func TestACarriedTurnOutlastsAGracefulRestart(t *testing.T) {
	t.Parallel()
	r := startTrafficRig(t, &runtimev1.ProviderConfig{})
	turn := r.Send("s", "hello")
	c := r.carry(r.next())
	c.body()
	r.Stop()
	harness.Try(c.Recv()).Refused(t, codes.Unavailable, v1.ErrorReason_ERROR_REASON_DRAINING)
	r.Start()
	again := switchInbox(t, r.Daemon, v1.CallbackKind_CALLBACK_KIND_MODEL_TRAFFIC)()
	switchRespond(t, r.Daemon, again, wholeResponse(http.StatusOK, "text/event-stream", streamedText("back")+streamedStop)).Must(t)
	r.wantText(turn, "back")
}

func TestACarrierThatFailsAfterItsResponseLeavesNoHalfAnswer(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(*carrier){
		"an error": func(c *carrier) {
			c.put(&v1.CarryModelRequestRequest{Frame: &v1.CarryModelRequestRequest_Error{Error: "the line is down"}})
		},
		"a cancelled call": func(c *carrier) { c.cancel() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := startTrafficRig(t, &runtimev1.ProviderConfig{})
			s := r.Attach(harness.Open("s", nil))
			turn, c := s.Prompt("hello"), r.carry(r.next())
			c.start(http.StatusOK)
			c.write(streamedText("half "))
			s.Entry("a delta", func(e *v1.Entry) bool { return e.GetEvent().GetAssistantMessageDelta() != nil })
			fail(c)
			switchRespond(t, r.Daemon, r.next(), wholeResponse(http.StatusOK, "text/event-stream", streamedText("whole")+streamedStop)).Must(t)
			r.wantText(turn, "whole")
		})
	}
}

func TestAClientCarriesAWebSocket(t *testing.T) {
	t.Parallel()
	for _, binary := range []bool{false, true} {
		t.Run(fmt.Sprint("binary=", binary), func(t *testing.T) {
			t.Parallel()
			checkWebSocket(t, binary)
		})
	}
}

func checkWebSocket(t *testing.T, binary bool) {
	r := startTrafficRig(t, &runtimev1.ProviderConfig{
		WireApi:   runtimev1.ProviderConfigWireApi_PROVIDER_CONFIG_WIRE_API_RESPONSES,
		Transport: runtimev1.ProviderConfigTransport_PROVIDER_CONFIG_TRANSPORT_WEBSOCKETS,
	})
	turn := r.Send("s", "over a socket")
	callback := r.next()
	if !callback.GetModelTraffic().GetWebsocket() {
		t.Fatalf("the request is %v", callback)
	}
	c := r.carry(callback)
	c.start(http.StatusSwitchingProtocols)
	message := c.read(func(piece *v1.CarryModelRequestResponse) bool { return !piece.GetPartial() })
	if !strings.Contains(message, "response.create") || !strings.Contains(message, "over a socket") {
		t.Errorf("the first message is %.200s", message)
	}
	send := func(message string) {
		chunk := &v1.ModelResponseChunk{Data: []byte(message), Binary: binary}
		c.put(&v1.CarryModelRequestRequest{Frame: &v1.CarryModelRequestRequest_Chunk{Chunk: chunk}})
	}
	const item = `{"id":"m","type":"message","role":"assistant","status":"completed","content":[{"type":"output_text","text":"socket reply","annotations":[]}]}`
	send(`{"type":"response.created","response":{"id":"r","object":"response","status":"in_progress","output":[]}}`)
	send(`{"type":"response.output_item.done","output_index":0,"item":` + item + `}`)
	send(`{"type":"response.completed","response":{"id":"r","object":"response","status":"completed","output":[` + item +
		`],"usage":{"input_tokens":1,"output_tokens":1,"total_tokens":2}}}`)
	r.wantText(turn, "socket reply")
}
