package history

import "slices"

func (c *checker) reportRun(rule Rule, run Run, format string, args ...any) {
	c.report(rule, c.accepted[run.Turn].Session, "call %s for %s: "+format, append([]any{run.ID, run.Slot}, args...)...)
}

// checkRunsOnce looks at slots too. If a result is lost together with its call, the model calls again under a new id.
func (c *checker) checkRunsOnce() {
	byID, bySlot := map[string]Run{}, map[string]Run{}
	for _, run := range c.Runs {
		if run.Idempotent {
			continue
		}
		if first, ok := byID[run.ID]; ok {
			c.reportRun(RunOnce, run, "ran on %s and on %s", first.Client, run.Client)
		} else if first, ok := bySlot[run.Slot]; ok {
			c.reportRun(RunOnce, run, "had already run as call %s", first.ID)
		}
		byID[run.ID], bySlot[run.Slot] = run, run
	}
}

func (c *checker) checkRunsApproved() {
	decisions := map[string][]Decision{}
	for _, decision := range c.Decisions {
		decisions[decision.ID] = append(decisions[decision.ID], decision)
	}
	for _, run := range c.Runs {
		approves := func(d Decision) bool { return d.Verdict == Approve && d.Order < run.Order }
		if run.Guarded && !slices.ContainsFunc(decisions[run.ID], approves) {
			c.reportRun(RunApproved, run, "ran with no approval before it")
		}
	}
}

func (c *checker) checkResults() {
	runs := map[string]Run{}
	for _, run := range c.Runs {
		runs[run.Result] = run
	}
	for _, reply := range c.Replies {
		run, ok := runs[reply.Result]
		switch {
		case !ok:
		case !reply.acknowledged():
			if slices.Contains(c.told[run.ID], run.Result) {
				c.reportRun(ResultDelivered, run, "the model got %q, which was refused with %v", run.Result, reply.Refusal)
			}
		// A turn that is cut short may end before the runtime has taken a result in.
		case c.end(run.Turn).GetState() == completed && !slices.Equal(c.told[run.ID], []string{run.Result}):
			c.reportRun(ResultDelivered, run, "%q was acknowledged, and the model got %q", run.Result, c.told[run.ID])
		}
	}
}

// Told maps each tool call's id to the different results that the model was given for it.
func (h *History) Told() map[string][]string {
	told := map[string][]string{}
	for _, request := range h.Requests {
		for id, result := range request.Results {
			if !slices.Contains(told[id], result) {
				told[id] = append(told[id], result)
			}
		}
	}
	return told
}
