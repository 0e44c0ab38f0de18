package runtime

import (
	"errors"
	"regexp"
	"strings"

	"github.com/copilotd/copilotd/bridge/jsonrpc"
)

var (
	urls  = regexp.MustCompile(`[A-Za-z][A-Za-z0-9+.-]*://[^\s"'<>)]*[^\s"'<>).,]`)
	paths = regexp.MustCompile(`(^|[\s"'(=\x60])/[^\s"'():\x60]+`)
)

// IsRefusal reports whether the runtime answered a call with an error.
func IsRefusal(err error) bool {
	_, ok := errors.AsType[*jsonrpc.Error](err)
	return ok
}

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
