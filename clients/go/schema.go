package copilotd

import (
	"encoding/json"
	"reflect"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
)

// schemaOf returns the JSON Schema of a type that is an object in JSON.
func schemaOf[T any]() (string, error) {
	t := reflect.TypeFor[T]()
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	schema, err := jsonschema.ForType(t, nil)
	if err != nil {
		return "", invalid("no schema can be derived: %v", err)
	}
	if schema.Type != "object" {
		return "", invalid("%v must be a struct or a map: models take only objects", t)
	}
	text, err := json.Marshal(schema)
	return string(text), err
}

// decode keeps a number exact where the target is an interface, as a json.Number.
func decode(text string, target any) error {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	return decoder.Decode(target)
}

// encode leaves "<" and the like as they are, since a model reads the text.
func encode(value any) (string, error) {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return strings.TrimSuffix(text.String(), "\n"), err
}
