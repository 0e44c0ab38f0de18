package callback

import (
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/copilotd/copilotd/bridge/internal/event"
	"github.com/copilotd/copilotd/bridge/rules"
)

// Calls are a session's tool calls that are under way, oldest first.
type Calls struct{ running []*running }

type running struct {
	Call
	// hooked says that its preToolUse hook has come, and twin that another call could have been taken for it then.
	hooked, twin bool
}

// Observe follows the events that start and end a call.
func (cs *Calls) Observe(e *event.Event) {
	starts := e.Type == "tool.execution_start"
	if !starts && e.Type != "tool.execution_complete" {
		return
	}
	var data struct {
		ID        string         `json:"toolCallId"`
		Tool      string         `json:"toolName"`
		Arguments jsontext.Value `json:"arguments"`
		Server    string         `json:"mcpServerName"`
	}
	_ = json.Unmarshal(e.Data, &data, event.Lenient) // A call that is not known is doubtful.
	call := Call{ID: data.ID, AgentID: e.AgentID}
	call.Common = rules.Action{Tool: data.Tool, Arguments: argumentObject(data.Arguments), Server: data.Server}
	if i := cs.index(e.AgentID, data.ID); i >= 0 {
		// A recovered call starts again. Anything else is a model that has given two calls one id.
		earlier := cs.running[i]
		call.Doubtful = earlier.Doubtful || earlier.Common.Tool != data.Tool || earlier.Common.Arguments != call.Common.Arguments
		cs.running = slices.Delete(cs.running, i, i+1)
	}
	if starts {
		cs.running = append(cs.running, &running{Call: call})
	}
}

func (cs *Calls) index(agentID, id string) int {
	return slices.IndexFunc(cs.running, func(r *running) bool { return r.AgentID == agentID && r.ID == id })
}

// Find returns a copy of what is known of a call. One that a client makes itself has no event for its start.
func (cs *Calls) Find(agentID, id string) *Call {
	call, hooked := Call{ID: id, AgentID: agentID}, false
	if i := cs.index(agentID, id); i >= 0 {
		call, hooked = cs.running[i].Call, cs.running[i].hooked
	}
	if !hooked {
		call.Common.Agent, call.Doubtful = agentID, true
	}
	return &call
}

// Started reports whether Claim would find a call.
func (cs *Calls) Started(v *Vetting) bool { return len(cs.matches(v)) > 0 }

func (cs *Calls) matches(v *Vetting) (matches []*running) {
	for _, r := range cs.running {
		if !r.hooked && r.AgentID == v.Call.AgentID && r.Common.Tool == v.Call.Common.Tool && r.Common.Arguments == v.original {
			matches = append(matches, r)
		}
	}
	return matches
}

// Claim finds the call that a hook is for, by its tool and arguments, and adds what the hook knows.
func (cs *Calls) Claim(v *Vetting) *Call {
	call, matches := v.Call, cs.matches(v)
	if len(matches) == 0 {
		call.Doubtful = true
		return &call
	}
	for _, r := range matches {
		r.twin = r.twin || len(matches) > 1
	}
	first := matches[0]
	call.ID, call.Common.Server = first.ID, first.Common.Server
	// Equal calls can change places for as long as they stay equal.
	call.Doubtful = first.Doubtful || first.twin && call.Common.Arguments != v.original
	first.Call, first.hooked = call, true
	return &first.Call
}

// EndTurn forgets the main agent's calls, since an aborted one has no event for its end.
func (cs *Calls) EndTurn() {
	cs.running = slices.DeleteFunc(cs.running, func(r *running) bool { return r.AgentID == "" })
}
