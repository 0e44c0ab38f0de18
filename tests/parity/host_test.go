package parity

import copilot "github.com/github/copilot-sdk/go"

var hostScenarios = []scenario{
	{name: "host-defaults", host: true, shows: `^request/0/tools/\d+/function/name = bash$`},
	{
		name:    "host-shell",
		host:    true,
		replies: replies(calls("bash", `{"command":"cat notes.txt","description":"Read the notes"}`)),
		shows:   `^request/1/messages/3/content = The gate code is 4711`,
	},
	{
		name:    "host-edit",
		host:    true,
		replies: replies(calls("edit", `{"path":"notes.txt","old_str":"4711","new_str":"1234"}`), calls("view", `{"path":"notes.txt"}`)),
		shows:   `^request/2/messages/5/content = .*1234`,
	},
	{name: "host-attachments", host: true, steps: steps(attachFile), shows: `^request/0/messages/1/content = .*<dir>/notes.txt`},
	{
		name:    "host-excluded-tools",
		host:    true,
		sdk:     func(c *copilot.SessionConfig) { c.ExcludedTools = []string{"builtin:bash", "web_fetch"} },
		config:  `excluded_tools: ["builtin:bash", "web_fetch"]`,
		replies: replies(calls("bash", `{"command":"true","description":"Nothing"}`)),
		shows:   `^event/tool.execution_complete/0/data/success = false$`,
	},
	{
		name: "host-overridden-tool",
		host: true,
		sdk: withWeather(func(c *copilot.SessionConfig) {
			c.Tools[0].Name, c.Tools[0].OverridesBuiltInTool = "grep", true
		}),
		config:  `tools {name: "grep" description: "Tells the weather" overrides_built_in_tool: true parameters_json: ` + citySchema + `}`,
		replies: replies(calls("grep", `{"city":"Oslo"}`)),
		shows:   `^request/1/messages/3/content = Sunny$`,
	},
	{
		name:    "host-skill",
		host:    true,
		sdk:     func(c *copilot.SessionConfig) { c.SkillDirectories = []string{c.WorkingDirectory + "/skills"} },
		config:  `skills {directories: "$DIR/skills"}`,
		replies: replies(calls("skill", `{"skill":"haiku"}`)),
		shows:   `^request/1/.*Count the syllables`,
	},
	{
		name: "host-own-provider",
		host: true,
		sdk: func(c *copilot.SessionConfig) {
			c.Provider.APIKey, c.Provider.Headers = "made-up-key", map[string]string{"X-Team": "maps"}
		},
		config: `provider {type: PROVIDER_CONFIG_TYPE_OPENAI base_url: "$URL" api_key: "made-up-key" headers {values {key: "X-Team" value: "maps"}}}`,
		steps: steps(send(copilot.MessageOptions{Prompt: "Hello", RequestHeaders: map[string]string{"X-Ticket": "ticket-77"}},
			`prompt: "Hello" request_headers {key: "X-Ticket" value: "ticket-77"}`)),
		shows: `^header/0/Authorization = Bearer made-up-key$`,
	},
	{
		name: "host-named-provider",
		host: true,
		sdk: func(c *copilot.SessionConfig) {
			c.Providers = []copilot.NamedProviderConfig{{Name: "own", BaseURL: c.Provider.BaseURL}}
			c.Models = []copilot.ProviderModelConfig{{ID: "small", Provider: "own", WireModel: c.Model}}
			c.Provider, c.Model = nil, "own/small"
		},
		config: `model: "own/small" named_providers {providers {name: "own" base_url: "$URL"} models {id: "small" provider: "own" wire_model: "$MODEL"}}`,
		shows:  `^request/0/model = host-named-provider$`,
	},
}
