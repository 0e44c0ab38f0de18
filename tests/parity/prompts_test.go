package parity

import copilot "github.com/github/copilot-sdk/go"

func systemMessage(message copilot.SystemMessageConfig) func(*copilot.SessionConfig) {
	return func(c *copilot.SessionConfig) { c.SystemMessage = &message }
}

var promptScenarios = []scenario{
	{
		name:   "system-append",
		sdk:    systemMessage(copilot.SystemMessageConfig{Mode: "append", Content: "Speak like a sailor."}),
		config: `system_message {append {content: "Speak like a sailor."}}`,
		shows:  `^request/0/messages/0/content = .+Speak like a sailor`,
	},
	{
		name:   "system-replace",
		sdk:    systemMessage(copilot.SystemMessageConfig{Mode: "replace", Content: "Only this."}),
		config: `system_message {replace {content: "Only this."}}`,
		shows:  `^request/0/messages/0/content = Only this\.`,
	},
	{
		name: "system-customize",
		sdk: systemMessage(copilot.SystemMessageConfig{Mode: "customize", Content: "Last words.", Sections: map[string]copilot.SectionOverride{
			"tone":   {Action: "replace", Content: "Be terse."},
			"safety": {Action: "remove"},
		}}),
		config: `system_message {customize {content: "Last words." sections {
			values {key: "tone" value {protocol_static_section_override {action: PROTOCOL_STATIC_SECTION_ACTION_REPLACE content: "Be terse."}}}
			values {key: "safety" value {protocol_static_section_override {action: PROTOCOL_STATIC_SECTION_ACTION_REMOVE}}}}}}`,
		shows: `^request/0/messages/0/content = .*Be terse.*Last words`,
	},
	{
		name:   "organization-instructions",
		host:   true,
		sdk:    func(c *copilot.SessionConfig) { c.OrganizationCustomInstructions = new("Use metric units.") },
		config: `instructions {organization: "Use metric units."}`,
		shows:  `^request/0/messages/0/content = .*Use metric units`,
	},
}
