package runtime

import (
	"fmt"
	"testing"

	"github.com/copilotd/copilotd/bridge/jsonrpc"
)

func TestExplainKeepsTheCauseAndDropsThePlaces(t *testing.T) {
	refusal := &jsonrpc.Error{Message: "Request session.create failed with message: cannot open '/srv/a/b' (/srv/c):\n" +
		"  see https://user:key@models.example.com/v1?k=1. Use text/plain."}
	want := "cannot open '<path>' (<path>): see <url>. Use text/plain."
	if got := Explain(fmt.Errorf("session.create: %w", refusal)); got != want {
		t.Errorf("got %q", got)
	}
}
