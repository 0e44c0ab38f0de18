package parity

import (
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/copilotd/copilotd/tests/harness"
)

// event is a durable event, less the envelope's ids and time.
type event struct {
	Type    string          `json:"type"`
	AgentID string          `json:"agentId"`
	Data    json.RawMessage `json:"data"`
}

func (e event) kind() string {
	var data struct{ HookType string }
	if json.Unmarshal(e.Data, &data) != nil || data.HookType == "" {
		return e.Type
	}
	return e.Type + "/" + data.HookType
}

// An observer gathers what one side of a scenario does.
type observer struct {
	t        *testing.T
	scenario scenario
	model    *model
	dir      string
	results  []string

	mu     sync.Mutex
	deltas []string
	seen   map[string]int
}

func newObserver(t *testing.T, s scenario, m *model, dir string) *observer {
	return &observer{t: t, scenario: s, model: m, dir: dir, seen: map[string]int{}}
}

// result notes what a call gave its caller.
func (o *observer) result(value any) { o.results = append(o.results, fmt.Sprint(value)) }

func (o *observer) outcome(text string, completed bool) {
	if !completed {
		text = "failed"
	}
	o.result(text)
}

func (o *observer) delta(text string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.deltas = append(o.deltas, text)
}

// saw counts a live event by its type, or the end of a turn by its id.
func (o *observer) saw(what string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.seen[what]++
}

func (o *observer) count(what string) int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.seen[what]
}

func (o *observer) await(what string, times int) {
	o.t.Helper()
	harness.Eventually(o.t, what, func() bool { return o.count(what) >= times })
}

func (o *observer) record(events []event, home string) record {
	r := record{}
	for i, request := range o.model.received(o.scenario.name) {
		check(o.t, r.addJSON(fmt.Sprintf("request/%d", i), request.Body))
		for name, values := range request.Header {
			r[fmt.Sprintf("header/%d/%s", i, name)] = strings.Join(values, ", ")
		}
	}
	check(o.t, r.addEvents(events))
	for i, result := range o.results {
		r[fmt.Sprintf("result/%d", i)] = result
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	r["deltas"] = strings.Join(o.deltas, "|")
	return r.normalized(strings.NewReplacer(o.dir, "<dir>", home, "<home>", o.model.URL, "<url>"))
}
