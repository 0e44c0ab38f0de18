package plan

import (
	"errors"
	"regexp"
	"regexp/syntax"
	"strings"
	"sync"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// schemaURL is the name that the compiler needs for a schema. Nothing is ever fetched.
const schemaURL = "copilotd:///schema"

// baseSteps is how many subschemas one check may visit, beside one for each byte of the value. A few lines of nested
// references can ask for billions, and checks run on a session's own goroutine.
const baseSteps = 50_000

var errTooCostly = errors.New("checking against the schema takes too many steps")

// Schema is a compiled JSON Schema.
type Schema struct {
	compiled *jsonschema.Schema
	// unchecked says that no verdict would be sound. See compilePattern.
	unchecked bool
	negates   bool

	mu    sync.Mutex
	steps int
}

// CompileSchema refuses a schema that is not an object, is invalid, or refers to another document.
func CompileSchema(text string) (_ *Schema, err error) {
	defer contain(&err)
	document, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
	if err != nil {
		return nil, err
	}
	if _, ok := document.(map[string]any); !ok {
		return nil, errors.New("a JSON Schema must be an object")
	}
	s := &Schema{negates: negating.MatchString(text)}
	compiler := jsonschema.NewCompiler()
	compiler.UseLoader(noLoader{})
	compiler.UseRegexpEngine(s.compilePattern)
	compiler.AssertVocabs()
	compiler.RegisterVocabulary(&jsonschema.Vocabulary{
		URL:     schemaURL + "/steps",
		Schema:  anySchema(),
		Compile: func(*jsonschema.CompilerContext, map[string]any) (jsonschema.SchemaExt, error) { return meter{s}, nil },
	})
	if err = compiler.AddResource(schemaURL, document); err == nil {
		s.compiled, err = compiler.Compile(schemaURL)
	}
	return s, oneLine(err)
}

var anySchema = sync.OnceValue(func() *jsonschema.Schema {
	compiler := jsonschema.NewCompiler()
	// The first resource of a compiler clashes with none.
	_ = compiler.AddResource(schemaURL, true)
	return compiler.MustCompile(schemaURL)
})

// Check explains why JSON text does not satisfy the schema.
func (s *Schema) Check(text string) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer contain(&err)
	s.steps = baseSteps + len(text)
	value, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
	if err == nil && !s.unchecked {
		err = s.compiled.Validate(value)
	}
	return oneLine(err)
}

// meter is a keyword that every subschema has. The library has no other way to stop a validation than a panic.
type meter struct{ *Schema }

func (m meter) Validate(*jsonschema.ValidatorContext, any) {
	if m.steps--; m.steps < 0 {
		panic(errTooCostly)
	}
}

// contain also catches the library's own panics, as on a number with an exponent of millions.
func contain(err *error) {
	switch value := recover(); value {
	case nil:
	case errTooCostly:
		*err = errTooCostly
	default:
		*err = errors.New("it holds a value that cannot be checked, such as a number with a huge exponent")
	}
}

type noLoader struct{}

func (noLoader) Load(string) (any, error) {
	return nil, errors.New("a schema may not refer to another document")
}

// negating finds the keywords under which matching more can refuse more.
var negating = regexp.MustCompile(`"(not|oneOf|if|maxContains|patternProperties)"`)

// compilePattern lets a pattern that needs backtracking, such as a lookahead, match everything. Schemas made by other
// languages' libraries have those, and matching one can take exponential time.
func (s *Schema) compilePattern(pattern string) (jsonschema.Regexp, error) {
	compiled, err := regexp.Compile(pattern)
	if e, ok := errors.AsType[*syntax.Error](err); ok && unsupported[e.Code] {
		s.unchecked = s.unchecked || s.negates && s.compiled == nil
		return regexp.MustCompile(""), nil
	}
	return compiled, err
}

var unsupported = map[syntax.ErrorCode]bool{
	syntax.ErrInvalidPerlOp: true, syntax.ErrInvalidNamedCapture: true, syntax.ErrInvalidEscape: true,
	syntax.ErrInvalidRepeatSize: true,
}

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
