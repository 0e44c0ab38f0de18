package mockmodel

import (
	"net/http"
	"slices"
)

// A Request is one chat-completions request, as the model received it.
type Request struct {
	// Seq counts a model's requests from 1. It is never reset, so a record that
	// starts above 1 has lost its oldest requests.
	Seq      int       `json:"seq"`
	Model    string    `json:"model"`
	Messages []Message `json:"messages"`
	// Tools holds the names of the tools on offer, in order.
	Tools  []string `json:"tools"`
	Stream bool     `json:"stream"`
	// Header is complete: it includes the value of Authorization.
	Header http.Header `json:"headers"`
	// Body is the request as sent, for whatever the other fields leave out.
	Body []byte `json:"-"`
}

// A Message is one entry of a conversation.
type Message struct {
	// Role is "system", "developer", "user", "assistant" or "tool".
	Role string `json:"role"`
	// Content is the message's text. Text parts are joined by newlines, and
	// other parts are left out.
	Content string `json:"content"`
	// ToolCalls holds the calls that an assistant message made.
	ToolCalls []ToolCall `json:"tool_calls,omitempty"`
	// ToolCallID names the call that a tool message answers.
	ToolCallID string `json:"tool_call_id,omitempty"`
}

// A ToolCall asks the client to run a tool.
type ToolCall struct {
	// ID defaults, in a reply, to one that the model has never used.
	ID   string `json:"id"`
	Name string `json:"name"`
	// Arguments is JSON text. It travels byte for byte and need not be valid
	// JSON. In a reply it defaults to "{}".
	Arguments string `json:"arguments"`
}

// Prompt returns what the user typed in a user message, without the date,
// notices and attachments that the Copilot runtime puts around it. It is empty
// for any other role, and for a message that the runtime wrote by itself.
func (m Message) Prompt() string {
	if m.Role != "user" {
		return ""
	}
	return unwrapPrompt(m.Content)
}

// Prompt returns the last prompt of the conversation, as [Message.Prompt] gives
// it, or "" if there is none.
func (r Request) Prompt() string {
	prompt, _ := r.lastTurn()
	return prompt
}

// Step returns the number of assistant messages since the last prompt: 0 for a
// turn's first request, 1 after its first round of tool calls, and so on.
func (r Request) Step() int {
	return len(r.sincePrompt("assistant"))
}

// ToolResults returns the text of each tool result since the last prompt.
func (r Request) ToolResults() []string {
	return r.sincePrompt("tool")
}

func (r Request) sincePrompt(role string) []string {
	var contents []string
	_, messages := r.lastTurn()
	for _, m := range messages {
		if m.Role == role {
			contents = append(contents, m.Content)
		}
	}
	return contents
}

func (r Request) lastTurn() (prompt string, since []Message) {
	for i, m := range slices.Backward(r.Messages) {
		if prompt := m.Prompt(); prompt != "" {
			return prompt, r.Messages[i+1:]
		}
	}
	return "", r.Messages
}
