package bridge

import (
	"slices"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/copilotd/copilotd/bridge/internal/event"
	"github.com/copilotd/copilotd/bridge/internal/plan"
)

// maxPassedSecrets is how many of the latest are remembered. An endpoint quotes only the one that it was just sent.
const maxPassedSecrets = 32

// passedSecrets are those that clients have given a session beside its configuration: tokens, and a message's headers.
type passedSecrets struct {
	mu     sync.Mutex
	values []string
}

func (p *passedSecrets) note(m proto.Message) {
	found := plan.SecretsIn(m)
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, secret := range found {
		if !slices.Contains(p.values, secret) {
			p.values = append(p.values[max(0, len(p.values)+1-maxPassedSecrets):], secret)
		}
	}
}

// redact blanks the session's secrets out of text from the runtime.
func (l *link) redact(data []byte) {
	event.Redact(data, l.secrets)
	passed := &l.session.passed
	passed.mu.Lock()
	defer passed.mu.Unlock()
	event.Redact(data, passed.values)
}

func (l *link) redactEvent(e *event.Event) {
	if e.QuotesErrors() {
		l.redact(e.Data)
	}
}
