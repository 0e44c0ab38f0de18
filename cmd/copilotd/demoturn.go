package main

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/go-json-experiment/json"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
)

const demoPrompt = "Where is order 1042?"

var demoTool = &v1.Tool{
	Name:           "track_order",
	Description:    "Finds where an order is.",
	ParametersJson: `{"type":"object","properties":{"order":{"type":"integer","examples":[1042]}},"required":["order"]}`,
}

// demoClient is a whole client, written against the generated stub alone.
type demoClient struct {
	stream v1.SessionService_AttachClient
	out    io.Writer
	// streaming is the id of the message that is being printed.
	streaming string
}

func demoTurn(ctx context.Context, address string, out io.Writer) error {
	conn, err := grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	defer conn.Close()
	c := &demoClient{out: out}
	if c.stream, err = v1.NewSessionServiceClient(conn).Attach(ctx); err != nil {
		return err
	}
	fmt.Fprintf(out, "copilotd is serving gRPC on %s.\n\n", address)
	c.send(&v1.AttachRequest{Command: &v1.AttachRequest_Open{Open: &v1.Open{
		Target:   &v1.Open_Create{Create: &v1.CreateSessionRequest{Config: &v1.SessionConfig{Tools: []*v1.Tool{demoTool}}}},
		Handlers: &v1.Handlers{All: true},
	}}})
	c.send(&v1.AttachRequest{Command: &v1.AttachRequest_SendMessage{SendMessage: &v1.SendRequest{
		Message: &v1.UserMessage{Prompt: demoPrompt},
	}}})
	c.show("prompt", "%s", demoPrompt)
	for {
		frame, err := c.stream.Recv()
		if err != nil {
			return errors.New(status.Convert(err).Message())
		}
		if done, err := c.handle(frame); done {
			return err
		}
	}
}

// send leaves a failure for Recv to report, which has the stream's status.
func (c *demoClient) send(request *v1.AttachRequest) { _ = c.stream.Send(request) }

func (c *demoClient) handle(frame *v1.AttachResponse) (done bool, err error) {
	if failure := frame.GetReply().GetError(); failure != nil {
		return true, errors.New(failure.GetMessage())
	}
	if callback := frame.GetCallback(); callback != nil {
		c.send(&v1.AttachRequest{Command: &v1.AttachRequest_Respond{Respond: c.answer(callback)}})
	}
	for _, entry := range frame.GetBatch().GetEntries() {
		if delta := entry.GetEvent().GetAssistantMessageDelta(); delta != nil {
			if delta.GetMessageId() != c.streaming {
				c.begin("answer")
				c.streaming = delta.GetMessageId()
			}
			fmt.Fprint(c.out, plain(delta.GetDeltaContent()))
		}
		if turn := entry.GetTurn(); turn.GetEndTime() != nil {
			if turn.GetError() != nil {
				return true, fmt.Errorf("the turn failed: %s", turn.GetError().GetMessage())
			}
			c.show("turn", "completed, after %d model calls", turn.GetUsage().GetModelCalls())
			return true, nil
		}
	}
	return false, nil
}

func (c *demoClient) answer(callback *v1.Callback) *v1.RespondRequest {
	response := &v1.RespondRequest{CallbackId: callback.GetCallbackId()}
	if call := callback.GetTool(); call != nil {
		var arguments struct {
			Order int64 `json:"order"`
		}
		if err := json.Unmarshal([]byte(call.GetArgumentsJson()), &arguments); err != nil {
			response.Answer = &v1.RespondRequest_Error{Error: err.Error()}
			return response
		}
		result := fmt.Sprintf("Order %d left the Rotterdam depot this morning", arguments.Order)
		c.show("tool call", "%s %s -> %s", call.GetName(), call.GetArgumentsJson(), result)
		response.Answer = &v1.RespondRequest_Tool{Tool: &v1.ToolResult{Text: result}}
		return response
	}
	asked := callback.GetPermission().GetRequest().GetCustomTool()
	c.show("permission", "run %s with %s? -> approved once", asked.GetToolName(), asked.GetArgsJson())
	response.Answer = &v1.RespondRequest_Permission{Permission: &v1.PermissionAnswer{
		Decision: &v1.PermissionAnswer_ApproveOnce{ApproveOnce: &v1.ApproveOnce{}},
	}}
	return response
}

func (c *demoClient) show(label, format string, args ...any) {
	c.begin(label)
	fmt.Fprintln(c.out, plain(fmt.Sprintf(format, args...)))
}

func (c *demoClient) begin(label string) {
	if c.streaming != "" {
		c.streaming = ""
		fmt.Fprintln(c.out)
	}
	fmt.Fprintf(c.out, "%-12s", label)
}
