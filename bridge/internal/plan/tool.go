package plan

import (
	"cmp"
	"errors"
	"regexp"
	"regexp/syntax"
	"strings"
	"sync"

	"github.com/santhosh-tekuri/jsonschema/v6"

	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
)

// Tool is one of the session's own tools.
type Tool struct {
	*v1.Tool
	// schema compiles on first use, since most plans serve a session that is only read.
	schema func() (*Schema, error)
}

func newTool(tool *v1.Tool) *Tool {
	return &Tool{tool, sync.OnceValues(func() (*Schema, error) { return CompileSchema(parameters(tool)) })}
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

// Schema is a compiled JSON Schema.
type Schema struct{ compiled *jsonschema.Schema }

// schemaURL is the name that the compiler needs for a schema. Nothing is ever fetched.
const schemaURL = "copilotd:///schema"

// CompileSchema refuses a schema that is not an object, is invalid, or refers to another document.
func CompileSchema(text string) (*Schema, error) {
	document, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
	if err != nil {
		return nil, err
	}
	if _, ok := document.(map[string]any); !ok {
		return nil, errors.New("a JSON Schema must be an object")
	}
	compiler := jsonschema.NewCompiler()
	compiler.UseLoader(noLoader{})
	compiler.UseRegexpEngine(compilePattern)
	if err := compiler.AddResource(schemaURL, document); err != nil {
		return nil, oneLine(err)
	}
	compiled, err := compiler.Compile(schemaURL)
	if err != nil {
		return nil, oneLine(err)
	}
	return &Schema{compiled}, nil
}

// Check explains why JSON text does not satisfy the schema.
func (s *Schema) Check(text string) error {
	value, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
	if err == nil {
		err = s.compiled.Validate(value)
	}
	return oneLine(err)
}

type noLoader struct{}

func (noLoader) Load(string) (any, error) {
	return nil, errors.New("a schema may not refer to another document")
}

// compilePattern lets a pattern that needs backtracking, such as a lookahead, match everything. Schemas made by other
// languages' libraries have them, and matching one could take exponential time.
func compilePattern(pattern string) (jsonschema.Regexp, error) {
	compiled, err := regexp.Compile(pattern)
	if e, ok := errors.AsType[*syntax.Error](err); ok && unsupported[e.Code] {
		return anything(pattern), nil
	}
	return compiled, err
}

var unsupported = map[syntax.ErrorCode]bool{
	syntax.ErrInvalidPerlOp: true, syntax.ErrInvalidNamedCapture: true, syntax.ErrInvalidEscape: true,
	syntax.ErrInvalidRepeatSize: true,
}

type anything string

func (a anything) String() string        { return string(a) }
func (anything) MatchString(string) bool { return true }

// oneLine flattens the library's indented report, and takes out the made-up URL.
func oneLine(err error) error {
	if err == nil {
		return nil
	}
	text := err.Error()
	if _, causes, ok := strings.Cut(text, "\n"); ok {
		text = causes
	}
	text = strings.Join(strings.Fields(strings.ReplaceAll(text, schemaURL, "")), " ")
	return errors.New(strings.TrimPrefix(text, "- "))
}
