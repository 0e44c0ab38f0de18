package runtime

import (
	"slices"
	"strings"
)

// TokenVariable holds the secret that a runtime asks of each connection.
const TokenVariable = "COPILOT_CONNECTION_TOKEN"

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

// personal lists what leads to the files, the keychain and the logins of the
// user who runs the daemon.
var personal = []string{
	"HOME", "USER", "LOGNAME", "SHELL", "GH_CONFIG_DIR", "GH_HOST", "DBUS_SESSION_BUS_ADDRESS",
	"XDG_CONFIG_HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_RUNTIME_DIR",
}

// inheritedEnv returns the part of environ that a runtime may see.
func inheritedEnv(environ []string, also ...string) []string {
	return slices.DeleteFunc(slices.Clone(environ), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return !slices.Contains(inherited, name) && !slices.Contains(also, name) && !strings.HasPrefix(name, "LC_")
	})
}

// environment is all that a runtime gets, given the daemon's. The last value of
// a name wins.
func (c PoolConfig) environment(daemon []string) []string {
	env := []string{
		"COPILOT_HOME=" + c.Home,
		"COPILOT_CACHE_HOME=" + c.inHome(cacheName),
		"HOME=" + c.inHome(userName),
		"TMPDIR=" + c.inHome(tempName),
	}
	if c.user != nil {
		env = append(env, "USER="+c.user.Name, "LOGNAME="+c.user.Name)
	}
	if c.user == nil && (c.HostAccess || c.LoggedInUser) {
		env = append(env, inheritedEnv(daemon, personal...)...)
	} else {
		env = append(env, inheritedEnv(daemon)...)
		env = append(env, "COPILOT_DISABLE_KEYTAR=1", "XDG_CACHE_HOME="+c.inHome(cacheName))
	}
	return append(env, c.Env...)
}

// arguments are those that every transport passes to a runtime that it starts.
func (c PoolConfig) arguments() []string {
	args := append(slices.Clone(c.Args), "--no-auto-update")
	if !c.LoggedInUser {
		args = append(args, "--no-auto-login")
	}
	if c.LogLevel != "" {
		args = append(args, "--log-level", c.LogLevel)
	}
	return args
}
