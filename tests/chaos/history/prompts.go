package history

import "slices"

// checkPrompts finds a prompt that the model saw twice, and a completed one that the conversation has lost.
func (c *checker) checkPrompts() {
	last := map[string][]string{}
	for _, request := range c.Requests {
		last[request.Session] = request.Prompts
		for i, prompt := range request.Prompts {
			if slices.Contains(request.Prompts[:i], prompt) {
				c.report(PromptOnce, request.Session, "a request has %q twice", prompt)
			}
		}
	}
	for id, turn := range c.accepted {
		if c.end(id).GetState() == completed && !slices.Contains(last[turn.Session], turn.Prompt) {
			c.report(PromptOnce, turn.Session, "%q completed, and the session's last request lacks it", turn.Prompt)
		}
	}
}
