package recovery_test

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
	"github.com/copilotd/copilotd/mockmodel"
	"github.com/copilotd/copilotd/tests/harness"
)

func TestApprovalWaitsThroughFiveRestarts(t *testing.T) {
	forEachFault(t, func(t *testing.T, f fault) {
		c := start(t, script{})
		c.daemon.Create("neighbour", nil)
		turn := c.stream.Prompt(oneCall)
		permission := c.take(permissionKind)
		for range 5 {
			c.recoverFrom(f)
			c.expectPending(permission)
			// Five runtimes that die without finishing any turn would be a crash loop.
			c.daemon.Ask("neighbour", "carry on")
		}
		c.approve(permission)
		c.run(c.take(toolKind))

		if got := c.expectAnswer(turn, answer(oneCall, record(1))).GetRecoveries(); got != 5 {
			t.Errorf("the turn counts %d recoveries, want 5", got)
		}
		c.expectIntact(oneCall)
		c.expectModelCalls(2)
		if f == stopDaemon {
			c.expectNothingSuperseded()
		}
	})
}

func TestRecoveryNeedsNoClient(t *testing.T) {
	const next = "wait your turn"
	forEachFault(t, func(t *testing.T, f fault) {
		s := script{second: closedGate()}
		c := start(t, s)
		turn, queued := c.stream.Prompt(oneCall), c.stream.Prompt(next)
		c.approve(c.take(permissionKind))
		c.run(c.take(toolKind))
		s.second.await(t)
		c.stream.Cut()
		f.inject(c.daemon)
		s.second.open()

		// Only the model is watched, since any call about the session might be what wakes it.
		harness.Try(c.model.Wait(harness.Context(t), func(requests []mockmodel.Request) bool {
			return requests[len(requests)-1].Prompt() == next
		})).Must(t)
		c.reattach()
		c.expectAnswer(turn, answer(oneCall, record(1)))
		c.expectAnswer(queued, answer(next))
		c.expectIntact(oneCall, next)
	})
}

func TestTornLogIsRepairedUnderARunningTurn(t *testing.T) {
	t.Parallel()
	c := start(t, script{})
	turn := c.stream.Prompt(oneCall)
	permission := c.take(permissionKind)
	c.restartWithTornLog()
	c.approve(permission)
	c.run(c.take(toolKind))
	c.expectAnswer(turn, answer(oneCall, record(1)))

	// What was written after the repair must load too.
	c.suffer(killRuntime)
	c.expectIntact(oneCall)
	c.expectOneRepair()
}

func TestTornLogIsRepairedBetweenTurns(t *testing.T) {
	t.Parallel()
	const prompt = "say hello"
	c := start(t, script{})
	c.expectAnswer(c.stream.Prompt(prompt), answer(prompt))
	c.restartWithTornLog()

	c.expectIntact(prompt)
	c.expectOneRepair()
}

// restartWithTornLog ends the runtime's log with half a line. The daemon stops in order, so that no runtime is still writing.
func (c *client) restartWithTornLog() {
	c.t.Helper()
	c.daemon.Stop()
	log := harness.Try(os.OpenFile(c.runtimeLog(), os.O_WRONLY|os.O_APPEND, 0)).Must(c.t)
	_, err := log.WriteString(`{"type":"assistant.message","data":{"content":"cut sh`)
	if err = errors.Join(err, log.Close()); err != nil {
		c.t.Fatal(err)
	}
	c.daemon.Start()
	c.reattach()
}

func (c *client) runtimeLog() string {
	c.t.Helper()
	logs, _ := filepath.Glob(filepath.Join(c.daemon.DataDir, "*", "*", "session-state", sessionID, "events.jsonl"))
	if len(logs) != 1 {
		c.t.Fatalf("found the runtime's logs %q, want one", logs)
	}
	return logs[0]
}

func (c *client) expectOneRepair() {
	c.t.Helper()
	repairs := slices.DeleteFunc(c.recoveries(), func(e *v1.Entry) bool { return !e.GetRecovery().GetLogRepaired() })
	if len(repairs) != 1 {
		c.t.Errorf("want one repair among the recoveries %v", c.recoveries())
	}
	c.expectNothingSuperseded()
}
