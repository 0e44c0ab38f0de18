package copilotd

import (
	"context"
	"strings"
	"testing"
)

func TestAnAnswersSchemaRequiresEveryProperty(t *testing.T) {
	type stop struct {
		Note string `json:"note,omitempty"`
	}
	got, err := schemaOf[*struct {
		Stops []stop `json:"stops,omitempty"`
	}](true)
	for _, want := range []string{`"required":["stops"]`, `"required":["note"]`, `"note":{"type":["null","string"]}`} {
		if err != nil || !strings.Contains(got, want) {
			t.Errorf("got %s (%v), want %s in it", got, err, want)
		}
	}
}

func TestAToolWithNoSchemaIsRefusedBeforeAnyCall(t *testing.T) {
	client := NewClient("unix:" + t.TempDir() + "/nothing")
	defer client.Close()
	for name, tool := range map[string]*Tool{
		"scalar":  NewTool("scalar", "", func(context.Context, int) (string, error) { return "", nil }),
		"channel": NewTool("channel", "", func(context.Context, struct{ C chan int }) (string, error) { return "", nil }),
	} {
		if _, err := client.CreateSession(t.Context(), tool); err == nil || !strings.Contains(err.Error(), "tool "+name) {
			t.Errorf("%s gave %v", name, err)
		}
	}
}
