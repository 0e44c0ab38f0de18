package machine

import (
	"github.com/go-json-experiment/json"
	"google.golang.org/protobuf/proto"

	"github.com/copilotd/copilotd/bridge/internal/event"
)

// keepAutoSwitch stores the model that the runtime has moved to after a yes to its offer. The next load would otherwise
// put the session back on the one that is rate-limited.
func (m *Machine) keepAutoSwitch(e *event.Event) {
	if e.Type != "session.model_change" || e.AgentID != "" {
		return
	}
	var change struct {
		Model string `json:"newModel"`
		Cause string `json:"cause"`
	}
	if json.Unmarshal(e.Data, &change, event.Lenient) != nil || change.Cause != "rate_limit_auto_switch" || change.Model == "" {
		return
	}
	config := proto.CloneOf(m.plan.Config)
	config.Model = change.Model
	m.plan, m.out.Batch.Config = m.plan.With(config), config
}
