package runtime

import (
	"slices"
	"strings"
)

// inherited lists the variables that a runtime takes from the daemon, beside
// LC_*. Shells and MCP servers see the runtime's environment, and it expands
// variables in their configuration, so none of these may hold a secret.
var inherited = []string{
	"PATH", "LANG", "LANGUAGE", "TZ",
	"HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY",
	"http_proxy", "https_proxy", "all_proxy", "no_proxy",
	"SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "CURL_CA_BUNDLE",
	"COPILOT_OFFLINE", "COPILOT_API_URL", "COPILOT_DEBUG_GITHUB_API_URL",
}

// inheritedEnv returns the part of environ that a runtime may see.
func inheritedEnv(environ []string) []string {
	return slices.DeleteFunc(slices.Clone(environ), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return !slices.Contains(inherited, name) && !strings.HasPrefix(name, "LC_")
	})
}
