package bridge

import (
	"context"
	"errors"

	"github.com/copilotd/copilotd/bridge/fault"
	"github.com/copilotd/copilotd/bridge/runtime"
)

// callFault is what a client is told when a call that belongs to no session fails. The task completes "could not".
func (t *Tenant) callFault(task string, err error) error {
	said := runtime.Explain(err)
	switch status := runtime.GitHubRefusal(err); {
	case err == nil:
		return nil
	case t.draining.Err() != nil:
		return errDraining()
	case errors.Is(err, context.Canceled):
		return err
	case !runtime.IsRefusal(err):
		return fault.RuntimeUnavailable.Wrap(err, "the runtime could not %s: %s", task, said)
	case runtime.LacksLogin(err):
		return fault.GitHubUnauthenticated.New(
			"the daemon has no GitHub identity: start it with COPILOT_GITHUB_TOKEN set, or with --provider-url")
	case status != "":
		return fault.GitHubUnauthenticated.Wrap(err, "GitHub refuses the daemon's credentials, with HTTP status %s", status)
	case runtime.IsGitHubFailure(err):
		return fault.GitHubUnavailable.Wrap(err, "the runtime could not %s: GitHub is failing or out of reach", task)
	default:
		return fault.RuntimeError.Wrap(err, "the runtime could not %s: %s", task, said)
	}
}
