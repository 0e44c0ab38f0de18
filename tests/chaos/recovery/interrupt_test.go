package recovery_test

import (
	"testing"

	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
	"github.com/copilotd/copilotd/tests/harness"
)

const (
	turnAborted  = v1.ErrorReason_ERROR_REASON_TURN_ABORTED
	turnRejected = v1.ErrorReason_ERROR_REASON_TURN_REJECTED
)

func TestAbortHoldsThroughAFault(t *testing.T) {
	forEachFault(t, func(t *testing.T, f fault) {
		c := start(t, script{})
		turn := c.stream.Prompt(oneCall)
		c.approve(c.take(permissionKind))
		c.take(toolKind)
		c.abort(turn)
		c.suffer(f)

		c.expectAborted(turn, turnAborted)
		c.expectIntact(oneCall)
		c.expectModelCalls(1)
	})
}

func TestRejectionHoldsThroughAFault(t *testing.T) {
	forEachFault(t, func(t *testing.T, f fault) {
		c := start(t, script{})
		turn := c.stream.Prompt(oneCall)
		c.stream.Respond(harness.Reject(c.take(permissionKind), ""))
		c.suffer(f)

		c.expectAborted(turn, turnRejected)
		c.expectIntact(oneCall)
		c.expectModelCalls(1)
	})
}

func TestRejectionAfterARecoveryEndsTheTurn(t *testing.T) {
	forEachFault(t, func(t *testing.T, f fault) {
		c := start(t, script{})
		turn := c.stream.Prompt(oneCall)
		permission := c.take(permissionKind)
		c.recoverFrom(f)
		c.stream.Respond(harness.Reject(permission, ""))

		c.expectAborted(turn, turnRejected)
		c.expectIntact(oneCall)
		c.expectModelCalls(1)
	})
}

func TestSteeringMessageIsReadOnceThroughAFault(t *testing.T) {
	const steering = "be brief"
	forEachFault(t, func(t *testing.T, f fault) {
		c := start(t, script{})
		turn := c.stream.Prompt(oneCall)
		c.approve(c.take(permissionKind))
		call := c.take(toolKind)
		steered := c.steer(steering)
		c.recoverFrom(f)
		c.run(call)

		// It joins the turn if it reaches the runtime before the result does, and otherwise runs after it.
		want := answer(steering)
		if c.expectAnswer(steered, want).GetMergedIntoTurnId() != turn.GetTurnId() {
			want = answer(oneCall, record(1))
		}
		c.expectAnswer(turn, want)
		c.expectIntact(oneCall, steering)
	})
}

func TestTurnIsAbortedAfterARecoveryAndTheNextRecovers(t *testing.T) {
	forEachFault(t, func(t *testing.T, f fault) { abortAndRecoverNext(t, f, func(c *client) { c.recoverFrom(f) }) })
}

// The abort comes while the session is loading, unless the machine is very slow to send it.
func TestTurnIsAbortedDuringARecoveryAndTheNextRecovers(t *testing.T) {
	forEachFault(t, func(t *testing.T, f fault) { abortAndRecoverNext(t, f, func(c *client) { c.suffer(f) }) })
}

func abortAndRecoverNext(t *testing.T, f fault, interrupt func(*client)) {
	const next = "now look up #1"
	c := start(t, script{})
	turn := c.stream.Prompt(oneCall)
	c.approve(c.take(permissionKind))
	c.take(toolKind)
	interrupt(c)
	c.abort(turn)
	c.expectAborted(turn, turnAborted)

	turn = c.stream.Prompt(next)
	permission := c.take(permissionKind)
	c.recoverFrom(f)
	c.expectPending(permission)
	c.approve(permission)
	c.run(c.take(toolKind))

	c.expectAnswer(turn, answer(next, record(1)))
	c.expectIntact(oneCall, next)
	c.expectModelCalls(1)
}
