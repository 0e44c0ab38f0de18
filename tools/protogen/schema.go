package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"path"
	"slices"
)

// schema is the part of JSON Schema that the runtime uses. It has no field for
// descriptions or titles, so the runtime's prose cannot reach the output.
type schema struct {
	Ref        string     `json:"$ref"`
	Type       typeSet    `json:"type"`
	Properties properties `json:"properties"`
	Required   []string   `json:"required"`
	Additional *schema    `json:"additionalProperties"`
	Items      *schema    `json:"items"`
	AnyOf      []*schema  `json:"anyOf"`
	Not        *schema    `json:"not"`
	Enum       []any      `json:"enum"`
	Const      any        `json:"const"`
	Format     string     `json:"format"`
	Encoding   string     `json:"contentEncoding"`

	Default          any         `json:"default"`
	Minimum          json.Number `json:"minimum"`
	ExclusiveMinimum json.Number `json:"exclusiveMinimum"`
	Maximum          json.Number `json:"maximum"`
	MinLength        json.Number `json:"minLength"`
	MaxLength        json.Number `json:"maxLength"`
	MinItems         json.Number `json:"minItems"`
	MaxItems         json.Number `json:"maxItems"`

	Deprecated  bool     `json:"deprecated"`
	Visibility  string   `json:"visibility"`
	Opaque      bool     `json:"x-opaque-json"`
	InProcess   bool     `json:"x-opaque-in-process"`
	KnownValues []string `json:"x-extensible-enum"`
}

// UnmarshalJSON also accepts the schemas true and false.
func (s *schema) UnmarshalJSON(text []byte) error {
	switch string(text) {
	case "true":
		return nil
	case "false":
		s.Not = &schema{}
		return nil
	}
	type plain schema
	return json.Unmarshal(text, (*plain)(s))
}

func ofType(name string) *schema { return &schema{Type: typeSet{name}} }

func (s *schema) refName() string { return path.Base(s.Ref) }

// impossible reports whether no value satisfies s.
func (s *schema) impossible() bool { return s.Not != nil && len(s.Type) == 0 }

// hidden reports whether s is kept from clients of the runtime.
func (s *schema) hidden() bool { return s.Visibility == "internal" || s.InProcess }

// open reports whether s invites members beyond its properties.
func (s *schema) open() bool { return s.Additional != nil && !s.Additional.impossible() }

// hasFixedMembers reports whether s is an object that is neither a map nor free-form.
func (s *schema) hasFixedMembers() bool {
	return s.jsonType() == "object" && (len(s.Properties) > 0 || !s.Opaque && s.Additional != nil && !s.open())
}

func (s *schema) requires(name string) bool { return slices.Contains(s.Required, name) }

// jsonType is the one type other than null that s allows, or "".
func (s *schema) jsonType() string {
	types := slices.DeleteFunc(slices.Clone(s.Type), func(t string) bool { return t == "null" })
	if len(types) != 1 {
		return ""
	}
	return types[0]
}

func (s *schema) isNull() bool { return slices.Equal(s.Type, typeSet{"null"}) }

func (s *schema) property(name string) *schema {
	for _, p := range s.Properties {
		if p.name == name {
			return p.schema
		}
	}
	return nil
}

func (s *schema) children() []*schema {
	all := append([]*schema{s.Items, s.Additional}, s.AnyOf...)
	for _, p := range s.Properties {
		all = append(all, p.schema)
	}
	return slices.DeleteFunc(all, func(c *schema) bool { return c == nil })
}

// typeSet is the keyword "type", which holds one name or a list.
type typeSet []string

func (t *typeSet) UnmarshalJSON(text []byte) error {
	if text[0] == '"' {
		*t = typeSet{""}
		return json.Unmarshal(text, &(*t)[0])
	}
	return json.Unmarshal(text, (*[]string)(t))
}

// properties keeps the schema's order, which new fields are numbered in.
type properties []property

type property struct {
	name   string
	schema *schema
}

func (ps *properties) UnmarshalJSON(text []byte) error {
	dec := json.NewDecoder(bytes.NewReader(text))
	if open, err := dec.Token(); err != nil || open != json.Delim('{') {
		return errors.New("properties is not an object")
	}
	for dec.More() {
		name, err := dec.Token()
		if err != nil {
			return err
		}
		p := property{name: name.(string), schema: new(schema)}
		if err := dec.Decode(p.schema); err != nil {
			return err
		}
		*ps = append(*ps, p)
	}
	return nil
}
