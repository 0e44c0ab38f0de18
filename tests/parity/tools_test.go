package parity

import (
	"errors"
	"strings"

	copilot "github.com/github/copilot-sdk/go"
)

const (
	weatherFields = `name: "weather" description: "Tells the weather" parameters_json: ` + citySchema
	weatherConfig = `tools {` + weatherFields + `} `
	clockConfig   = `tools {name: "clock" description: "Tells the time" parameters_json: ` + citySchema + `} `
)

var (
	callWeather = calls("weather", `{"city":"Oslo"}`)
	sunny       = copilot.ToolResult{TextResultForLLM: "Sunny"}
	largeText   = strings.Repeat("rain ", 6000)
)

func weather(result copilot.ToolResult, err error) copilot.Tool {
	return copilot.Tool{
		Name: "weather", Description: "Tells the weather", Parameters: city(),
		Handler: func(copilot.ToolInvocation) (copilot.ToolResult, error) { return result, err },
	}
}

func clock() copilot.Tool {
	tool := weather(sunny, nil)
	tool.Name, tool.Description = "clock", "Tells the time"
	return tool
}

func withTools(tools ...copilot.Tool) func(*copilot.SessionConfig) {
	return func(c *copilot.SessionConfig) { c.Tools = tools }
}

// withWeather adds the tool that most scenarios call to other settings.
func withWeather(more func(*copilot.SessionConfig)) func(*copilot.SessionConfig) {
	return func(c *copilot.SessionConfig) {
		c.Tools = []copilot.Tool{weather(sunny, nil)}
		more(c)
	}
}

// toolOutcome is a call that does not succeed.
func toolOutcome(outcome, shows string, differs ...difference) scenario {
	return scenario{
		name:    "tool-" + outcome,
		sdk:     withTools(weather(copilot.ToolResult{TextResultForLLM: "No data", ResultType: outcome, Error: "station down"}, nil)),
		config:  weatherConfig,
		answers: answers{"tool": `tool {text: "No data" error: "station down" outcome: TOOL_OUTCOME_` + strings.ToUpper(outcome) + `}`},
		replies: replies(callWeather),
		shows:   shows,
		differs: differs,
	}
}

var toolScenarios = []scenario{
	{
		name:    "tool",
		sdk:     withTools(weather(sunny, nil), clock()),
		config:  weatherConfig + clockConfig,
		replies: replies(callWeather, calls("clock", `{"city":"Lima"}`)),
		shows:   `^request/2/messages/5/content = Sunny$`,
	},
	toolOutcome("failure", `^request/1/messages/3/content = No data`),
	toolOutcome("denied", `^request/1/messages/3/content = No data`),
	toolOutcome("timeout", `^request/1/messages/3/content = No data`),
	toolOutcome("rejected", `^event/tool.execution_complete/0/data/error/code = rejected$`, refusalFailsTurn),
	{
		name:    "tool-handler-error",
		sdk:     withTools(weather(copilot.ToolResult{}, errors.New("station down"))),
		config:  weatherConfig,
		answers: answers{"tool": `error: "station down"`},
		replies: replies(callWeather),
		shows:   `^request/1/messages/3/content = station down`,
		differs: []difference{errorReachesModel},
	},
	{
		name: "tool-image-result",
		sdk: func(c *copilot.SessionConfig) {
			withVision(c)
			image := copilot.ToolBinaryResult{Data: pixel, MIMEType: "image/png", Type: "image"}
			c.Tools = []copilot.Tool{weather(copilot.ToolResult{TextResultForLLM: "A map", BinaryResultsForLLM: []copilot.ToolBinaryResult{image}}, nil)}
		},
		config: weatherConfig + visionConfig,
		answers: answers{"tool": `tool {text: "A map" binary_results {mime_type: "image/png" data: ` + pixelBytes +
			` type: EXTERNAL_TOOL_TEXT_RESULT_FOR_LLM_BINARY_RESULTS_FOR_LLM_TYPE_IMAGE}}`},
		replies: replies(callWeather),
		shows:   `^request/1/.*/url = data:image/png`,
		differs: []difference{inlineBinary(toolEvent + `result/binaryResultsForLlm/0`), noModelLog},
	},
	{
		name: "tool-log-and-telemetry",
		sdk: withTools(weather(copilot.ToolResult{
			TextResultForLLM: "Sunny", SessionLog: "Asked twice", ToolTelemetry: map[string]any{"metrics": map[string]any{"tries": 2}},
		}, nil)),
		config:  weatherConfig,
		answers: answers{"tool": `tool {text: "Sunny" session_log: "Asked twice" telemetry_json: '{"metrics":{"tries":2}}'}`},
		replies: replies(callWeather),
		shows:   `^event/tool.execution_complete/0/.* = Asked twice$`,
	},
	{
		name: "tool-large-result",
		sdk: func(c *copilot.SessionConfig) {
			c.Tools, c.LargeOutput = []copilot.Tool{weather(copilot.ToolResult{TextResultForLLM: largeText}, nil)}, nil
		},
		config:  weatherConfig,
		answers: answers{"tool": `tool {text: "` + largeText + `"}`},
		replies: replies(callWeather),
		shows:   `^request/1/messages/3/content = (rain ){1000}`,
		differs: []difference{resultStaysInline},
	},
	{
		name:    "tool-wrong-arguments",
		sdk:     withTools(weather(sunny, nil)),
		config:  weatherConfig,
		replies: replies(calls("weather", `{"city":7}`)),
		shows:   `^request/1/messages/3/content = .*The tool was not run`,
		differs: []difference{argumentsChecked},
	},
	{
		name:    "tool-unknown",
		sdk:     withTools(weather(sunny, nil)),
		config:  weatherConfig,
		replies: replies(calls("tides", `{}`)),
		shows:   `^request/1/messages/3/content = .*tides`,
	},
	{
		name:    "tool-terminal-without-permission",
		sdk:     withWeather(func(c *copilot.SessionConfig) { c.Tools[0].IsTerminal, c.Tools[0].SkipPermission = true, true }),
		config:  `tools {` + weatherFields + ` is_terminal: true skip_permission: true}`,
		replies: replies(callWeather),
		shows:   `^result/0 = $`,
	},
	{
		name: "filter-available",
		sdk: func(c *copilot.SessionConfig) {
			c.Tools, c.AvailableTools = []copilot.Tool{weather(sunny, nil), clock()}, []string{"clock"}
		},
		config: weatherConfig + clockConfig + `available_tools {values: "clock"}`,
		shows:  `^request/0/tools/0/function/name = clock$`,
	},
	{
		name:    "filter-none",
		sdk:     withWeather(func(c *copilot.SessionConfig) { c.AvailableTools = []string{} }),
		config:  weatherConfig + `available_tools {}`,
		replies: replies(callWeather),
		shows:   `^event/tool.execution_complete/0/data/success = false$`,
	},
	{
		name: "filter-both",
		sdk: func(c *copilot.SessionConfig) {
			c.Tools, c.ExcludedTools = []copilot.Tool{clock(), weather(sunny, nil)}, []string{"weather"}
		},
		config:  clockConfig + weatherConfig + `available_tools {values: "custom:*"} excluded_tools: "weather"`,
		shows:   `^request/0/tools/0/function/name = clock$`,
		differs: []difference{exclusionWins},
	},
}
