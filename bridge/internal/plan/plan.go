// Package plan joins a session's stored configuration with its tenant's settings. It checks the two against each other,
// and builds what the runtime is told from an allow list, because the runtime accepts most wrong input in silence.
// It may import fault and transcode.
package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/copilotd/copilotd/bridge/fault"
	"github.com/copilotd/copilotd/bridge/transcode"
	runtimev1 "github.com/copilotd/copilotd/gen/copilotd/runtime/v1"
	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
)

// Tenant is what all of a tenant's sessions share. It is not stored, so a changed key applies from the next load.
type Tenant struct {
	// Model is the default model.
	Model string
	// Provider is the model's endpoint. Without one, GitHubToken reaches GitHub's.
	Provider    *runtimev1.ProviderConfig
	GitHubToken string
	Limits      Limits
}

// Plan is one session's effective configuration. It does not change, and is safe for concurrent use.
type Plan struct {
	Config *v1.SessionConfig
	Limits Limits

	tenant *Tenant
	tools  map[string]*Tool
}

// New makes a plan without checking it.
func New(config *v1.SessionConfig, tenant *Tenant) *Plan {
	p := &Plan{Config: config, Limits: tenant.Limits.forSession(config), tenant: tenant, tools: map[string]*Tool{}}
	for _, tool := range config.GetTools() {
		p.tools[tool.GetName()] = newTool(tool)
	}
	return p
}

// Check returns the first reason why the session cannot run as configured. It applies at creation and at every load.
func (p *Plan) Check() error {
	if err := p.checkTools(); err != nil {
		return err
	}
	if _, err := p.availableTools(); err != nil {
		return err
	}
	return p.checkModel()
}

func (p *Plan) model() string { return cmp.Or(p.Config.GetModel(), p.tenant.Model) }

func (p *Plan) checkModel() error {
	switch {
	case p.tenant.Provider == nil && p.tenant.GitHubToken == "":
		return fault.ModelNotConfigured.New(
			"the daemon has no model: start it with --provider-url and --model, or with COPILOT_GITHUB_TOKEN set")
	case p.tenant.Provider != nil && p.model() == "":
		return fault.ModelNotConfigured.New("no model is named: set config.model, or start the daemon with --model")
	}
	return nil
}

func (p *Plan) checkTools() error {
	for i, tool := range p.Config.GetTools() {
		field := fmt.Sprintf("config.tools[%d]", i)
		if p.tools[tool.GetName()].Tool != tool {
			return fault.InvalidRequest.New("%s.name: %q names more than one tool", field, tool.GetName())
		}
		if err := p.CheckJSON(field+".parameters_json", tool.GetParametersJson()); err != nil {
			return err
		}
		if _, err := p.tools[tool.GetName()].schema(); err != nil {
			return fault.InvalidRequest.New("%s.parameters_json: %v", field, err)
		}
	}
	return nil
}

// CheckJSON refuses text that the runtime could not parse. It would answer with a null id, which belongs to no call.
func (p *Plan) CheckJSON(field, text string) error {
	if text == "" {
		return nil
	}
	if err := transcode.CheckJSON(text, p.Limits.JSONDepth); err != nil {
		return fault.InvalidRequest.New("%s: %v", field, err)
	}
	// The runtime's parser takes this member's value for JSON and parses it again, behind the check above.
	if strings.Contains(text, "$serde_json::private::") {
		return fault.InvalidRequest.New("%s: the runtime reserves names that begin with $serde_json::private::", field)
	}
	return nil
}

// availableTools is the runtime's tool filter. A bare name would also match a built-in tool, so every entry is
// given its source.
func (p *Plan) availableTools() ([]string, error) {
	if p.Config.GetAvailableTools() == nil {
		return []string{"custom:*"}, nil
	}
	filter := []string{}
	for i, entry := range p.Config.GetAvailableTools().GetValues() {
		name, qualified := strings.CutPrefix(entry, "custom:")
		switch {
		case p.tools[name] != nil || qualified && name == "*":
			filter = append(filter, "custom:"+name)
		case strings.HasPrefix(entry, "builtin:") || strings.HasPrefix(entry, "mcp:") || slices.Contains(hostTools, entry):
			return nil, fault.HostAccessRequired.New(
				"config.available_tools.values[%d]: %q is not one of the session's own tools, and needs host access", i, entry)
		default:
			return nil, fault.InvalidRequest.New("config.available_tools.values[%d]: %q is not in config.tools", i, entry)
		}
	}
	return filter, nil
}

// hostTools only choose the error for a bare name. Any name that is not the session's own is refused either way.
var hostTools = []string{"bash", "read_bash", "stop_bash", "list_bash", "view", "create", "edit", "grep", "glob", "web_fetch"}
