package mockmodel

import (
	"cmp"
	"errors"
	"net/http"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

type wireRequest struct {
	Model    string        `json:"model"`
	Messages []wireMessage `json:"messages"`
	Tools    []wireTool    `json:"tools"`
	Stream   bool          `json:"stream"`
}

type wireMessage struct {
	Role       string         `json:"role"`
	Content    wireContent    `json:"content"`
	ToolCalls  []wireToolCall `json:"tool_calls,omitempty"`
	ToolCallID string         `json:"tool_call_id,omitempty"`
}

type wireToolCall struct {
	Index    *int         `json:"index,omitzero"` // only in a stream
	ID       string       `json:"id"`
	Type     string       `json:"type"`
	Function wireFunction `json:"function"`
}

type wireFunction struct {
	Name      string `json:"name"`
	Arguments string `json:"arguments"`
}

// A wireTool is a function, or a custom tool that takes free text.
type wireTool struct {
	Function struct {
		Name       string         `json:"name"`
		Parameters jsontext.Value `json:"parameters"`
	} `json:"function"`
	Custom struct {
		Name string `json:"name"`
	} `json:"custom"`
}

// wireContent is text that arrives as a string, as null or as a list of parts.
type wireContent string

func (c *wireContent) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	if dec.PeekKind() != '[' {
		return json.UnmarshalDecode(dec, (*string)(c))
	}
	var parts []struct {
		Text *string `json:"text"`
	}
	if err := json.UnmarshalDecode(dec, &parts); err != nil {
		return err
	}
	var texts []string
	for _, part := range parts {
		if part.Text != nil {
			texts = append(texts, *part.Text)
		}
	}
	*c = wireContent(strings.Join(texts, "\n"))
	return nil
}

func decodeRequest(header http.Header, body []byte) (Request, error) {
	var wire wireRequest
	if err := json.Unmarshal(body, &wire); err != nil {
		return Request{}, err
	}
	if len(wire.Messages) == 0 {
		return Request{}, errors.New("no messages")
	}
	req := Request{Model: wire.Model, Stream: wire.Stream, Header: header, Body: body}
	for _, m := range wire.Messages {
		req.Messages = append(req.Messages, m.message())
	}
	for _, tool := range wire.Tools {
		req.Tools = append(req.Tools, cmp.Or(tool.Function.Name, tool.Custom.Name))
	}
	return req, nil
}

func (w wireMessage) message() Message {
	m := Message{Role: w.Role, Content: string(w.Content), ToolCallID: w.ToolCallID}
	for _, call := range w.ToolCalls {
		m.ToolCalls = append(m.ToolCalls, ToolCall{ID: call.ID, Name: call.Function.Name, Arguments: call.Function.Arguments})
	}
	return m
}
