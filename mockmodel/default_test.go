package mockmodel_test

import (
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/copilotd/copilotd/mockmodel"
)

func withTools(schema string, body object) object {
	body["tools"] = []object{
		{"type": "function", "function": object{"name": "first", "parameters": jsontext.Value(schema)}},
		{"type": "function", "function": object{"name": "second"}},
	}
	return body
}

func TestDefaultTurn(t *testing.T) {
	c := serve(t, mockmodel.Default())
	equal(t, c.ask(chat(user(date+"hello there"))).text(), "hello there")

	turn := []object{user("go"), assistant(), result("42")}
	equal(t, c.ask(withTools("{}", chat(turn[0]))).Calls[0].Name, "first")
	equal(t, c.ask(withTools("{}", chat(turn...))).Chunks, []string{"The ", "tool ", "returned ", `"42".`})
	equal(t, c.ask(withTools("{}", chat(append(turn, assistant(), user("again"))...))).Calls[0].Name, "first")

	long := c.ask(chat(user("go"), assistant(), result(strings.Repeat("é", 500))))
	equal(t, long.text(), `The tool returned "`+strings.Repeat("é", 200)+`...".`)
}

func TestDefaultArguments(t *testing.T) {
	c := serve(t, mockmodel.Default())
	for _, tt := range []struct{ property, want string }{
		{`{"const":null,"default":1}`, `null`},
		{`{"default":9007199254740993,"examples":[2]}`, `9007199254740993`},
		{`{"default":null,"examples":["b"],"enum":["a","b"]}`, `"b"`},
		{`{"enum":["a","b"]}`, `"a"`},
		{`true`, `"example"`},
		{`{"type":"string","minLength":9}`, `"exampleex"`},
		{`{"type":"string","maxLength":2}`, `"ex"`},
		{`{"type":"string","format":"date"}`, `"2025-01-01"`},
		{`{"type":["null","boolean"]}`, `true`},
		{`{"type":"integer"}`, `1`},
		{`{"type":"integer","exclusiveMinimum":10}`, `11`},
		{`{"type":"integer","maximum":-2.5}`, `-3`},
		{`{"type":"number","exclusiveMinimum":0,"exclusiveMaximum":1}`, `0.5`},
		{`{"type":"array","items":{"$ref":"#"}}`, `[]`},
		{`{"type":"array","minItems":2,"prefixItems":[{"type":"null"}],"items":{"type":"integer"}}`, `[null,1]`},
		{`{"anyOf":[{"$ref":"#/$defs/n"},{"type":"null"}]}`, `7`},
		{`{"allOf":[{"properties":{"a":{"const":1}},"required":["a"]},{"properties":{"b":{"const":2}},"required":["b","a"]}]}`, `{"a":1,"b":2}`},
	} {
		schema := `{"type":"object","$defs":{"n":{"const":7}},"required":["p"],"properties":{"optional":{},"p":` + tt.property + `}}`
		equal(t, c.ask(withTools(schema, chat(user("go")))).Calls[0].Arguments, `{"p":`+tt.want+`}`)
	}
}

func TestDefaultAnswersAnySchemaWithAnObject(t *testing.T) {
	c := serve(t, mockmodel.Default())
	for _, schema := range []string{
		`null`, `{}`, `{"type":{}}`, `{"type":[[]]}`, `{"required":5}`, `{"$ref":"#"}`, `{"$ref":"#/a/b"}`,
		`{"required":["a","b"],"properties":{"a":{"$ref":"#"},"b":{"$ref":"#"}}}`,
		`{"required":["a"],"properties":{"a":{"type":"array","minItems":1000000000}}}`,
	} {
		got := jsontext.Value(c.ask(withTools(schema, chat(user("go")))).Calls[0].Arguments)
		if !got.IsValid() || got.Kind() != '{' {
			t.Errorf("schema %s gave %.80s", schema, got)
		}
	}
}
