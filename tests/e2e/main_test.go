// Package e2e_test drives the built daemon and the real runtime as a user would. Only the model is scripted.
package e2e_test

import (
	"testing"

	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
	"github.com/copilotd/copilotd/tests/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

const (
	toolKind       = v1.CallbackKind_CALLBACK_KIND_TOOL
	permissionKind = v1.CallbackKind_CALLBACK_KIND_PERMISSION
)

var handleAll = &v1.Handlers{All: true}

// withTool is a session with one tool, "lookup", that needs permission.
func withTool() *v1.SessionConfig {
	return &v1.SessionConfig{Tools: []*v1.Tool{{
		Name:           "lookup",
		Description:    "Looks up a record.",
		ParametersJson: `{"type":"object","properties":{"id":{"type":"integer"}},"required":["id"]}`,
	}}}
}
