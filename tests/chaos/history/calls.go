package history

import (
	"slices"
	"strings"
)

// The model can tell why a call has no result only by these words.
const (
	// workerLost is the daemon's, for a lease that ended.
	workerLost = "outcome is unknown"
	// interrupted is the runtime's, for a call whose request a crash erased before any client heard of it.
	interrupted = "interrupted"
)

func (c *checker) checkNoneWithdrawn() {
	for _, session := range c.Sessions {
		for _, entry := range session.Stored {
			if c.end(entry.WithdrawnFrom).GetState() == completed {
				c.report(CallsKept, session.ID, "entry %d withdraws a callback of %q", entry.Sequence, c.accepted[entry.WithdrawnFrom].Prompt)
			}
		}
	}
}

// checkDecisionsKept expects an approved call to have gone to a worker, and the model to have read a rejection's feedback.
func (c *checker) checkDecisionsKept() {
	results := c.results()
	for _, decision := range c.acknowledgedDecisions() {
		follows := func(text string) bool {
			if decision.Verdict == Approve {
				return results[text] || strings.Contains(text, workerLost)
			}
			return strings.Contains(text, Feedback)
		}
		if told := c.told[decision.ID]; c.end(decision.Turn).GetState() == completed && !slices.ContainsFunc(told, follows) {
			c.report(CallsKept, c.accepted[decision.Turn].Session, "call %s was decided, and the model got %q", decision.ID, told)
		}
	}
}

// checkFailuresExplained looks at what the model read on its way to completing a turn.
func (c *checker) checkFailuresExplained() {
	results, done := c.results(), map[string]bool{}
	for id, turn := range c.accepted {
		done[turn.Prompt] = c.end(id).GetState() == completed
	}
	for _, request := range c.Requests {
		if n := len(request.Prompts); n == 0 || !done[request.Prompts[n-1]] {
			continue
		}
		for _, id := range request.Fresh {
			text := request.Results[id]
			says := func(words string) bool { return strings.Contains(text, words) }
			if !results[text] && !says(workerLost) && !says(interrupted) && !says(Feedback) {
				c.report(FailureExplained, request.Session, "for call %s the model got %q", id, text)
			}
		}
	}
}

// results is the set of all that workers returned.
func (h *History) results() map[string]bool {
	results := map[string]bool{}
	for _, run := range h.Runs {
		results[run.Result] = true
	}
	return results
}
