package plan

import v1 "github.com/copilotd/copilotd/gen/copilotd/v1"

// HostAccess reports whether the session may touch the daemon's host, and so may be told of its paths.
func (p *Plan) HostAccess() bool { return p.tenant.HostAccess }

// CheckAnswer holds a callback's answer to the same rules as a configuration.
func (p *Plan) CheckAnswer(answer *v1.RespondRequest) error { return p.CheckValues("answer", answer) }
