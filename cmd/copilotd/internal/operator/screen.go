package operator

import (
	"fmt"
	"io"
	"strings"

	"github.com/copilotd/copilotd/cmd/copilotd/internal/terminal"
	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
)

// screen shows a chat: the agent's answers on standard output, and all else on standard error, so that a request is seen
// wherever the answers go.
type screen struct {
	answers terminal.Quotation
	aside   io.Writer
	json    bool
	// bold sets prompts apart in a way that no text can, even one that a terminal wraps past its margin.
	bold bool
	// prompting says that the cursor is behind a prompt.
	prompting bool
	// messageID names the message that is being printed, and printed is its text so far.
	messageID string
	printed   strings.Builder
}

func newScreen(console *Console, json bool) *screen {
	return &screen{answers: terminal.Quotation{Out: console.Out}, aside: console.Err, json: json, bold: isTerminal(console.Err)}
}

func (s *screen) endLine() {
	s.answers.EndLine()
	s.endPrompt()
}

func (s *screen) endPrompt() {
	if s.prompting {
		fmt.Fprintln(s.aside)
	}
	s.prompting = false
}

func (s *screen) note(format string, args ...any) {
	s.endLine()
	fmt.Fprintln(s.aside, terminal.Line(fmt.Sprintf(format, args...)))
}

func (s *screen) prompt(text string) {
	s.endLine()
	if s.bold {
		text = "\x1b[1m" + text + "\x1b[0m"
	}
	fmt.Fprint(s.aside, text, " ")
	s.prompting = true
}

// entered says that the terminal has echoed the end of the prompt's line.
func (s *screen) entered() { s.prompting = false }

func (s *screen) permission(prompt *v1.PermissionPrompt) {
	s.endLine()
	fmt.Fprint(s.aside, permissionText(prompt))
}

func (s *screen) question(question *v1.UserInputPrompt) {
	s.note("The agent asks a question:")
	text := terminal.Quotation{Out: s.aside}
	text.Print(question.GetQuestion())
	text.EndLine()
	for i, choice := range question.GetChoices() {
		fmt.Fprintf(s.aside, "  %d. %s\n", i+1, terminal.Line(choice))
	}
}

func (s *screen) entry(entry *v1.Entry) error {
	s.endPrompt()
	switch event := entry.GetEvent(); {
	case s.json:
		return printJSON(s.answers.Out, entry)
	case entry.GetRecovery() != nil:
		s.note("The session was interrupted, and goes on.")
	case event.GetToolExecutionStart() != nil:
		_, detail := summarize(entry)
		s.note("Tool call: %s", terminal.Brief(detail, briefLength))
	case event.GetToolExecutionComplete().GetError() != nil:
		_, detail := summarize(entry)
		s.note("Tool failed: %s", terminal.Brief(detail, briefLength))
	case event.GetAgentId() != "": // A sub-agent speaks to the agent.
	case event.GetAssistantMessageDelta() != nil:
		s.begin(event.GetAssistantMessageDelta().GetMessageId())
		s.printed.WriteString(event.GetAssistantMessageDelta().GetDeltaContent())
		s.answers.Print(event.GetAssistantMessageDelta().GetDeltaContent())
	case event.GetAssistantMessage() != nil:
		s.finish(event.GetAssistantMessage().GetMessageId(), event.GetAssistantMessage().GetContent())
	}
	return nil
}

func (s *screen) begin(messageID string) {
	if messageID != s.messageID {
		s.answers.EndLine()
		s.messageID = messageID
		s.printed.Reset()
	}
}

// finish prints what the deltas left out: there are none without streaming, and a gap loses some.
func (s *screen) finish(messageID, whole string) {
	s.begin(messageID)
	switch rest, continues := strings.CutPrefix(whole, s.printed.String()); {
	case continues:
		s.answers.Print(rest)
	case strings.TrimSpace(whole) != strings.TrimSpace(s.printed.String()):
		s.note("Part of that was missed. The whole message is:")
		s.answers.Print(whole)
	}
	s.begin("")
}
