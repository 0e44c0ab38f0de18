package plan

import (
	"cmp"
	"errors"
	"sync"

	"github.com/go-json-experiment/json"

	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
)

// Tool is one of the session's own tools.
type Tool struct {
	*v1.Tool
	// schema compiles on first use, since most plans serve a session that is only read.
	schema func() (*Schema, error)
}

func newTool(tool *v1.Tool) *Tool {
	return &Tool{tool, sync.OnceValues(func() (*Schema, error) { return compileParameters(parameters(tool)) })}
}

// compileParameters refuses a schema of any other type than object, since the runtime drops such a tool in silence.
func compileParameters(text string) (*Schema, error) {
	schema, err := CompileSchema(text)
	var top struct {
		Type any `json:"type"`
	}
	if err == nil && (json.Unmarshal([]byte(text), &top) != nil || top.Type != "object") {
		return nil, errors.New(`the schema must have "type": "object" at its top`)
	}
	return schema, err
}

func parameters(tool *v1.Tool) string {
	return cmp.Or(tool.GetParametersJson(), `{"type":"object","properties":{}}`)
}

// Tool returns the session's tool of that name. If there is none, the result has an empty definition and takes any
// arguments.
func (p *Plan) Tool(name string) *Tool {
	if tool := p.tools[name]; tool != nil {
		return tool
	}
	return newTool(nil)
}

// CheckArguments explains why arguments do not satisfy the tool's schema. The runtime does not check.
func (t *Tool) CheckArguments(arguments string) error {
	schema, err := t.schema()
	if err != nil {
		return err
	}
	return schema.Check(arguments)
}
