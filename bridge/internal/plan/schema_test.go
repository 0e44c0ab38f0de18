package plan

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestSchemasStayWithinTheirText(t *testing.T) {
	file := filepath.Join(t.TempDir(), "schema.json")
	if err := os.WriteFile(file, []byte(`{"type":"object"}`), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, text := range []string{`{"$ref":"file://` + file + `"}`, `{"$ref":"other.json"}`, `true`, `{"type":5}`, `{"pattern":"("}`,
		`{"multipleOf":1e-9999999}`} {
		if _, err := CompileSchema(text); err == nil || strings.Contains(err.Error(), "\n") {
			t.Errorf("%s gave %v", text, err)
		}
	}
}

func TestSchemaChecks(t *testing.T) {
	schema, err := CompileSchema(`{"$defs":{"id":{"maximum":9007199254740992}},"required":["id"],"properties":{
		"id":{"$ref":"#/$defs/id"},"code":{"pattern":"^a+$"},"mail":{"pattern":"^(?!-)"}}}`)
	if err != nil {
		t.Fatal(err)
	}
	for value, complaint := range map[string]string{
		`{"id":9007199254740992}`: "",
		`{"id":9007199254740993}`: "/id",
		`{"id":1,"code":"b"}`:     "/code",
		`{}`:                      "'id'",
	} {
		if err := schema.Check(value); (err == nil) != (complaint == "") || err != nil && !strings.Contains(err.Error(), complaint) {
			t.Errorf("%s gave %v", value, err)
		}
	}
}

func TestAPatternThatNeedsBacktrackingRefusesNothing(t *testing.T) {
	schema, err := CompileSchema(`{"not":{"pattern":"^(?=admin)"}}`)
	if err != nil {
		t.Fatal(err)
	}
	if err := schema.Check(`"bob"`); err != nil {
		t.Error(err)
	}
}

func TestChecksAreBounded(t *testing.T) {
	for _, shape := range []string{`{"allOf":[%s,%[1]s]}`, `{"anyOf":[%s,%[1]s]}`, `{"not":{"oneOf":[%s,%[1]s]}}`} {
		for _, draft := range []string{"", `"$schema":"http://json-schema.org/draft-07/schema#",`} {
			var defs strings.Builder
			for i := range 60 {
				fmt.Fprintf(&defs, `"d%d":%s,`, i, fmt.Sprintf(shape, fmt.Sprintf(`{"$ref":"#/definitions/d%d"}`, i+1)))
			}
			schema, err := CompileSchema(`{` + draft + `"$ref":"#/definitions/d0","definitions":{` + defs.String() + `"d60":false}}`)
			if err != nil {
				t.Fatal(err)
			}
			if err := schema.Check(`{}`); !errors.Is(err, errTooCostly) {
				t.Errorf("%s%s gave %.100v", draft, shape, err)
			}
		}
	}
}
