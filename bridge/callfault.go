package bridge

import (
	"context"
	"errors"
	"regexp"

	"github.com/copilotd/copilotd/bridge/fault"
	"github.com/copilotd/copilotd/bridge/runtime"
)

// The runtime tells these apart by text alone. The black-box tests of GetAuthStatus and ListModels pin each pattern.
var (
	noLogin       = regexp.MustCompile(`^Not authenticated\b`)
	gitHubRefusal = regexp.MustCompile(`(?:\bFailed to fetch Copilot user info: |^GenericFailure, \{"kind":"http","status":)(40[13])\b`)
	gitHubFailure = regexp.MustCompile(`\bFailed to fetch Copilot user info\b|^GenericFailure, \{"kind":`)
)

// callFault is what a client is told when a call that belongs to no session fails. The task completes "could not".
func (t *Tenant) callFault(task string, err error) error {
	said := runtime.Explain(err)
	switch status := gitHubRefusal.FindStringSubmatch(said); {
	case err == nil:
		return nil
	case t.draining.Err() != nil:
		return errDraining()
	case errors.Is(err, context.Canceled):
		return err
	case !runtime.IsRefusal(err):
		return fault.RuntimeUnavailable.Wrap(err, "the runtime could not %s: %s", task, said)
	case noLogin.MatchString(said):
		return fault.GitHubUnauthenticated.New(
			"the daemon has no GitHub identity: start it with COPILOT_GITHUB_TOKEN set, or with --provider-url")
	case status != nil:
		return fault.GitHubUnauthenticated.Wrap(err, "GitHub refuses the daemon's credentials, with HTTP status %s", status[1])
	case gitHubFailure.MatchString(said):
		return fault.GitHubUnavailable.Wrap(err, "the runtime could not %s: GitHub is failing or out of reach", task)
	default:
		return fault.RuntimeError.Wrap(err, "the runtime could not %s: %s", task, said)
	}
}
