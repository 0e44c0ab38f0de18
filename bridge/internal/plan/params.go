package plan

import (
	"github.com/go-json-experiment/json/jsontext"

	"github.com/copilotd/copilotd/bridge/transcode"
)

// Params are the members of a call to the runtime.
type Params = map[string]any

// Open returns the parameters of session.create and session.resume. A resume restores none of them, and without a tool
// filter it would hand the model a shell, so all of them are sent every time.
func (p *Plan) Open() (Params, error) {
	if err := p.Check(); err != nil {
		return nil, err
	}
	params := isolated()
	params["clientName"] = "copilotd"
	params["streaming"] = p.Config.Streaming == nil || p.Config.GetStreaming()
	params["requestPermission"] = true
	params["tools"] = p.toolDefinitions()
	params["availableTools"], _ = p.availableTools()
	params["toolFilterPrecedence"] = "excluded"
	if model := p.model(); model != "" {
		params["model"] = model
	}
	if p.tenant.Provider == nil {
		params["gitHubToken"] = p.tenant.GitHubToken
		return params, nil
	}
	provider, err := transcode.Marshal(p.tenant.Provider)
	params["provider"] = jsontext.Value(provider)
	return params, err
}

// Options returns the parameters of the session.options.update that must follow Open before the session is used.
func (p *Plan) Options() Params {
	return Params{
		"skipCustomInstructions": true,
		"customAgentsLocalOnly":  true,
		"coauthorEnabled":        false,
		"manageScheduleEnabled":  false,
		"includedBuiltinSkills":  []string{},
		"installedPlugins":       []string{},
	}
}

// isolated is what the SDKs call empty mode: nothing of the host, and nothing shared with other sessions.
func isolated() Params {
	return Params{
		"isExperimentalMode":                 false,
		"enableSessionTelemetry":             false,
		"enableOnDemandInstructionDiscovery": false,
		"enableFileHooks":                    false,
		"enableHostGitOperations":            false,
		"enableSessionStore":                 false,
		"enableSkills":                       false,
		"memory":                             Params{"enabled": false},
		"skipEmbeddingRetrieval":             true,
		"embeddingCacheStorage":              "in-memory",
		"mcpOAuthTokenStorage":               "in-memory",
		"skipCustomInstructions":             true,
		"customAgentsLocalOnly":              true,
		"coauthorEnabled":                    false,
		"manageScheduleEnabled":              false,
		"systemMessage": Params{
			"mode":     "customize",
			"sections": Params{"environment_context": Params{"action": "remove"}},
		},
		// With a GitHub token the runtime would connect to it on every load, though the filter hides its tools.
		"disabledMcpServers": []string{"github-mcp-server"},
		// The runtime would put a large result in a file, which the model has no tool to open.
		"largeOutput": Params{"enabled": false},
	}
}

func (p *Plan) toolDefinitions() []Params {
	definitions := []Params{}
	for _, tool := range p.Config.GetTools() {
		definitions = append(definitions, Params{
			"name":           tool.GetName(),
			"description":    tool.GetDescription(),
			"parameters":     jsontext.Value(parameters(tool)),
			"skipPermission": tool.GetSkipPermission(),
			// A name such as "grep" would fail the first turn, although the built-in tool is filtered out.
			"overridesBuiltInTool": true,
		})
	}
	return definitions
}
