package machine

import (
	"net/http"

	"github.com/copilotd/copilotd/bridge/fault"
	"github.com/copilotd/copilotd/bridge/internal/event"
	"github.com/copilotd/copilotd/bridge/runtime"
)

// failure gives a session.error its reason. The runtime has already retried whatever it thinks worth retrying.
func failure(facts event.Facts) *fault.Error {
	status, said := int(facts.StatusCode), runtime.Scrub(facts.Message)
	switch {
	case facts.ErrorType == "authentication" || facts.ErrorType == "authorization" ||
		status == http.StatusUnauthorized || status == http.StatusForbidden:
		// An endpoint may quote the key that it refuses.
		return fault.ModelUnauthenticated.New("the model's endpoint refused the daemon's credentials: check its API key or token")
	case facts.ErrorType == "rate_limit" || facts.ErrorType == "quota" || status == http.StatusTooManyRequests:
		return fault.ModelRateLimited.New("the model's endpoint is limiting requests: %s", said)
	case status >= http.StatusInternalServerError:
		return fault.ModelServerError.New("the model's endpoint failed: %s", said)
	case status >= http.StatusBadRequest:
		return fault.ModelBadRequest.New("the model's endpoint refused the request: %s", said)
	case runtime.IsConnectionFailure(facts.Message):
		return fault.ModelConnectionFailed.New("the connection to the model's endpoint failed: %s", said)
	default:
		return fault.RuntimeError.New("the runtime failed the turn: %s", said)
	}
}

func refusal(err error) *fault.Error {
	return fault.RuntimeError.Wrap(err, "the runtime refused the message: %s", runtime.Explain(err))
}
