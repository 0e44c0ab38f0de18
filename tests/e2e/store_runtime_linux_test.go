package e2e_test

import (
	"testing"

	"github.com/copilotd/copilotd/tests/harness"
)

// SQLite reuses its log file, so on a full disk the runtime's writes can fail while the store's succeed.
func TestTurnOutlastsARuntimeThatCannotWrite(t *testing.T) {
	t.Parallel()
	for name, prompt := range map[string]string{"an answer": "hello again", "a tool call": "call charge"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := startPuppet(t, "--runtime-path", wrapRuntime(t, "trap '' XFSZ"))
			p.completes(p.begin("s", "hello"), "hello")
			s := p.Attach(harness.Open("s", handleAll))

			makeRoom := harness.LimitFileSize(t, p.holderPID("s"), 0)
			turn := s.Prompt(prompt)
			// The disk stays full for the whole of one attempt to take the turn up again.
			harness.Eventually(t, "a second recovery", func() bool { return p.current(turn).GetRecoveries() >= 2 })
			makeRoom()
			if prompt == "call charge" {
				s.Respond(harness.ToolText(s.Callback(toolKind), "paid"))
			}
			p.completes(turn, "")
			p.remembers("s", "hello", prompt)
		})
	}
}
