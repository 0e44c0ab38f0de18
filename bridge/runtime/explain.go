package runtime

import (
	"errors"
	"regexp"
	"strings"

	"github.com/copilotd/copilotd/bridge/jsonrpc"
)

var (
	connectionFailure = regexp.MustCompile(`^(Could not connect to |Failed to get response from the AI model\b|Failed native model HTTP request\b)`)
	refusalPrefix     = regexp.MustCompile(`^Request \S+ failed with message: `)
	urls              = regexp.MustCompile(`[A-Za-z][A-Za-z0-9+.-]*://[^\s"'<>)]*[^\s"'<>).,]`)
	paths             = regexp.MustCompile(`(^|[\s"'(=\x60])/[^\s"'():\x60]+`)
)

// IsRefusal reports whether the runtime answered a call with an error.
func IsRefusal(err error) bool {
	_, ok := errors.AsType[*jsonrpc.Error](err)
	return ok
}

// IsConnectionFailure reports whether the message of a session.error with no HTTP status says that the model could not
// be reached, or cut its reply short.
func IsConnectionFailure(message string) bool { return connectionFailure.MatchString(message) }

// Explain is the reason that the runtime gave for a refusal, fit to show a client.
func Explain(err error) string {
	if refusal, ok := errors.AsType[*jsonrpc.Error](err); ok {
		return Scrub(refusalPrefix.ReplaceAllString(refusal.Message, ""))
	}
	return "it gave no answer"
}

// Scrub puts a message of the runtime's on one line, without the URLs and host paths that it likes to quote.
func Scrub(message string) string {
	message = paths.ReplaceAllString(urls.ReplaceAllString(message, "<url>"), "$1<path>")
	return strings.Join(strings.Fields(message), " ")
}
