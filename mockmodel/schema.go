package mockmodel

import (
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// These bound the work on a schema that is recursive or demands huge values.
const (
	maxSchemaDepth  = 32
	maxSchemaVisits = 10_000
	maxInventedText = 4096
)

// formatExamples gives a valid string for each common value of "format".
var formatExamples = map[string]string{
	"date":      "2025-01-01",
	"date-time": "2025-01-01T00:00:00Z",
	"time":      "00:00:00Z",
	"duration":  "PT1S",
	"email":     "user@example.com",
	"hostname":  "example.com",
	"ipv4":      "192.0.2.1",
	"ipv6":      "2001:db8::1",
	"uri":       "https://example.com/",
	"uuid":      "00000000-0000-4000-8000-000000000000",
}

// A schema holds the JSON Schema keywords that guide the choice of a value.
// Given values stay raw, so that large integers keep their digits.
type schema struct {
	Const    jsontext.Value   `json:"const"`
	Default  jsontext.Value   `json:"default"`
	Examples []jsontext.Value `json:"examples"`
	Enum     []jsontext.Value `json:"enum"`

	Ref   string           `json:"$ref"`
	AllOf []jsontext.Value `json:"allOf"`
	AnyOf []jsontext.Value `json:"anyOf"`
	OneOf []jsontext.Value `json:"oneOf"`

	Type             any                       `json:"type"` // a name or a list of names
	Properties       map[string]jsontext.Value `json:"properties"`
	Required         []string                  `json:"required"`
	PrefixItems      []jsontext.Value          `json:"prefixItems"`
	Items            jsontext.Value            `json:"items"`
	MinItems         int                       `json:"minItems"`
	Format           string                    `json:"format"`
	MinLength        int                       `json:"minLength"`
	MaxLength        *int                      `json:"maxLength"`
	Minimum          *float64                  `json:"minimum"`
	Maximum          *float64                  `json:"maximum"`
	ExclusiveMinimum *float64                  `json:"exclusiveMinimum"`
	ExclusiveMaximum *float64                  `json:"exclusiveMaximum"`
}

// An inventor makes up values for the schemas of one document.
type inventor struct {
	root   jsontext.Value
	visits int
}

// inventArguments returns a JSON object meant to satisfy a tool's schema.
func inventArguments(root jsontext.Value) string {
	in := inventor{root: root}
	if value := in.value(root, 0); strings.HasPrefix(value, "{") {
		return value
	}
	return "{}"
}

func (in *inventor) value(raw jsontext.Value, depth int) string {
	var s schema
	in.merge(&s, raw, depth)
	if given := s.given(); given != nil {
		return string(given)
	}
	switch s.typeName() {
	case "object":
		return in.object(s, depth)
	case "array":
		return in.array(s, depth)
	case "integer", "number":
		return strconv.FormatFloat(s.number(), 'f', -1, 64)
	case "boolean":
		return "true"
	case "null":
		return "null"
	default:
		return string(appendString(nil, s.text()))
	}
}

// merge adds to s the keywords of raw and of the schemas that it builds on,
// taking the first of any alternatives. What it cannot read constrains nothing.
func (in *inventor) merge(s *schema, raw jsontext.Value, depth int) {
	in.visits++
	var own schema
	if depth > maxSchemaDepth || in.visits > maxSchemaVisits || json.Unmarshal(raw, &own) != nil {
		return
	}
	for _, base := range slices.Concat(in.resolve(own.Ref), own.AllOf, first(own.AnyOf), first(own.OneOf)) {
		in.merge(s, base, depth+1)
	}
	required := slices.Concat(s.Required, own.Required)
	_ = json.Unmarshal(raw, s) // it has just been decoded into the same type
	s.Required = required
}

// resolve returns the target of a reference within the document, if it has one.
func (in *inventor) resolve(ref string) []jsontext.Value {
	pointer, ok := strings.CutPrefix(ref, "#")
	if !ok {
		return nil
	}
	target := in.root
	for name := range jsontext.Pointer(pointer).Tokens() {
		var members map[string]jsontext.Value
		if json.Unmarshal(target, &members) != nil {
			return nil
		}
		target = members[name]
	}
	return []jsontext.Value{target}
}

func (in *inventor) object(s schema, depth int) string {
	var members []string
	for i, name := range s.Required {
		if !slices.Contains(s.Required[:i], name) {
			members = append(members, string(appendString(nil, name))+":"+in.value(s.Properties[name], depth+1))
		}
	}
	return "{" + strings.Join(members, ",") + "}"
}

func (in *inventor) array(s schema, depth int) string {
	var items []string
	for _, item := range s.PrefixItems {
		items = append(items, in.value(item, depth+1))
	}
	for len(items) < s.MinItems && in.visits < maxSchemaVisits {
		items = append(items, in.value(s.Items, depth+1))
	}
	return "[" + strings.Join(items, ",") + "]"
}

// given returns a value that the schema itself spells out, or nil. A null
// default is passed over: generators write one whatever the type.
func (s schema) given() jsontext.Value {
	if s.Const != nil {
		return s.Const
	}
	if s.Default != nil && s.Default.Kind() != 'n' {
		return s.Default
	}
	if values := slices.Concat(s.Examples, s.Enum); len(values) > 0 {
		return values[0]
	}
	return nil
}

func (s schema) typeName() any {
	if names, ok := s.Type.([]any); ok && len(names) > 0 {
		if names[0] == "null" {
			return names[len(names)-1]
		}
		return names[0]
	}
	if s.Type == nil && (s.Properties != nil || len(s.Required) > 0) {
		return "object"
	}
	return s.Type
}

// number returns the whole number nearest to 1 that is in range, or the middle
// of a range that holds none.
func (s schema) number() float64 {
	inf := math.Inf(1)
	atLeast, above := valueOr(s.Minimum, -inf), valueOr(s.ExclusiveMinimum, -inf)
	atMost, below := valueOr(s.Maximum, inf), valueOr(s.ExclusiveMaximum, inf)
	low, high := max(math.Ceil(atLeast), math.Floor(above)+1), min(math.Floor(atMost), math.Ceil(below)-1)
	if low > high {
		return max(atLeast, above)/2 + min(atMost, below)/2
	}
	return min(max(1, low), high)
}

func (s schema) text() string {
	if example, ok := formatExamples[s.Format]; ok {
		return example
	}
	const word = "example"
	n := min(max(len(word), s.MinLength), max(valueOr(s.MaxLength, math.MaxInt), 0), maxInventedText)
	return strings.Repeat(word, n/len(word)+1)[:n]
}

func valueOr[T any](p *T, fallback T) T {
	if p == nil {
		return fallback
	}
	return *p
}

func first[T any](s []T) []T {
	return s[:min(len(s), 1)]
}
