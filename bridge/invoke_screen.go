package bridge

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/copilotd/copilotd/bridge/internal/event"
)

// Each entry is a method's wire name, or the start of several.
var (
	// configuring methods return configurations or logins, in which a secret is known by where it is.
	configuring = []string{
		"account.getAllUsers", "account.getCurrentAuth", "agents.discover", "managedSettings.read", "managedSettings.resolve",
		"mcp.config.list", "user.settings.get", "session.agent.", "session.managedSettings.", "session.providers.",
	}
	// quoting methods pass on what an endpoint said, which may quote what it was sent. Any header's value counts as a
	// secret, so looking for those in other replies would spoil them.
	quoting = []string{
		"sessions.readPersistedEvents", "session.eventLog.read", "session.diagnostics.read", "session.mcp.list",
		"session.mcp.oauth.", "session.mcp.apps.diagnose", "session.mcp.executeSampling", "session.tasks.", "session.workflow.",
		"session.tools.execute", "session.accounts.", "session.gitHubAuth.",
	}
	// locating methods say where the session's files are.
	locating = []string{"session.plan.read", "session.workspaces.", "session.metadata.snapshot"}

	secretMembers = []string{
		"headers", "env", "token", "hmac", "apiKey", "bearerToken", "password", "clientSecret", "oauthClientSecret",
	}
	pathMembers = []string{"path", "cwd", "git_root", "workspacePath", "workingDirectory", "checkpointPath", "filePath"}
)

const blanked = "********"

func (c *invocation) among(methods []string) bool {
	return slices.ContainsFunc(methods, func(start string) bool { return strings.HasPrefix(c.wire, start) })
}

// screen takes out of a result the secrets, and the host's paths unless the tenant has host access.
func (c *invocation) screen(result jsontext.Value) (jsontext.Value, error) {
	secrets := c.secrets(c.among(quoting))
	redacted := bytes.Clone(result)
	event.Redact(redacted, secrets)
	quotes, configures := !bytes.Equal(redacted, result), c.among(configuring)
	locates := c.among(locating) && !c.tenant.settings.HostAccess
	if !quotes && !configures && !locates {
		return result, nil
	}
	// A secret is looked for again in strings alone, since a name or a number may be spelled like one.
	return rewriteStrings(result, func(at jsontext.Pointer, text string) string {
		switch {
		case configures && holdsSecret(at):
			return blanked
		case locates && slices.Contains(pathMembers, at.LastToken()) && strings.HasPrefix(text, "/"):
			return ""
		case quotes:
			return withoutSecrets(text, secrets)
		}
		return text
	})
}

func holdsSecret(at jsontext.Pointer) bool {
	for member := range at.Tokens() {
		if slices.Contains(secretMembers, member) {
			return true
		}
	}
	return false
}

func withoutSecrets(text string, secrets []string) string {
	for _, secret := range secrets {
		// As in an event, a stand-in such as "none" is not cut out of ordinary words.
		if len(secret) >= len(blanked) {
			text = strings.ReplaceAll(text, secret, blanked)
		}
	}
	return text
}

// rewriteStrings leaves names, numbers and order as they are.
func rewriteStrings(value jsontext.Value, rewrite func(at jsontext.Pointer, text string) string) (jsontext.Value, error) {
	var out bytes.Buffer
	decoder, encoder := jsontext.NewDecoder(bytes.NewReader(value), event.Lenient), jsontext.NewEncoder(&out, event.Lenient)
	for {
		token, err := decoder.ReadToken()
		if errors.Is(err, io.EOF) {
			return bytes.TrimSpace(out.Bytes()), nil
		}
		if err != nil {
			return nil, err
		}
		if in, count := decoder.StackIndex(decoder.StackDepth()); token.Kind() == '"' && (in != '{' || count%2 == 0) {
			text := token.String()
			token = jsontext.String(rewrite(decoder.StackPointer(), text))
		}
		if err := encoder.WriteToken(token); err != nil {
			return nil, err
		}
	}
}
