package callback

import (
	"github.com/copilotd/copilotd/bridge/fault"
	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
)

// gitHubRefreshSeconds is how long before its expiry the runtime replaces a GitHub token. It refuses one that is due.
const gitHubRefreshSeconds = 3600

func checkProviderToken(_ *v1.Callback, answer *v1.RespondRequest) error {
	if answer.GetProviderToken().GetToken() == "" {
		return fault.InvalidRequest.New("provider_token.token: must not be empty")
	}
	return nil
}

func checkGitHubToken(_ *v1.Callback, answer *v1.RespondRequest) error {
	switch token := answer.GetGithubToken().GetToken(); {
	case token == nil:
		return nil
	case token.GetAccessToken() == "":
		return fault.InvalidRequest.New("github_token.token.access_token: must not be empty")
	case token.GetExpiresIn() <= gitHubRefreshSeconds:
		return fault.InvalidRequest.New("github_token.token.expires_in: must be more than %d seconds", gitHubRefreshSeconds)
	}
	return nil
}

func checkOAuth(callback *v1.Callback, answer *v1.RespondRequest) error {
	switch token := answer.GetMcpOauth().GetToken(); {
	case answer.GetMcpOauth().GetRuntimeRefresh() != nil && !callback.GetMcpOauth().GetRuntimeRefreshSupported():
		return fault.InvalidRequest.New("mcp_oauth.runtime_refresh: the request does not offer it")
	case token == nil:
		return nil
	case token.GetAccessToken() == "":
		return fault.InvalidRequest.New("mcp_oauth.token.access_token: must not be empty")
	case token.ExpiresIn != nil && token.GetExpiresIn() < 1:
		return fault.InvalidRequest.New("mcp_oauth.token.expires_in: must be at least 1 second")
	}
	return nil
}

func checkHeaders(_ *v1.Callback, answer *v1.RespondRequest) error {
	if answer.GetMcpHeaders().GetHeaders().GetTtlMs() < 0 {
		return fault.InvalidRequest.New("mcp_headers.headers.ttl_ms: must not be negative")
	}
	return nil
}
