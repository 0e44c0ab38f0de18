package plan

import (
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
	for _, text := range []string{`{"$ref":"file://` + file + `"}`, `{"$ref":"other.json"}`, `true`, `{"type":5}`, `{"pattern":"("}`} {
		if _, err := CompileSchema(text); err == nil || strings.Contains(err.Error(), "\n") {
			t.Errorf("%s gave %v", text, err)
		}
	}
}

func TestSchemaChecks(t *testing.T) {
	schema, err := CompileSchema(`{"$defs":{"id":{"maximum":9007199254740992}},"required":["id"],"properties":{
		"id":{"$ref":"#/$defs/id"},"code":{"pattern":"^a+$"},"mail":{"pattern":"^(?!\\.)\\S+$"}}}`)
	if err != nil {
		t.Fatal(err)
	}
	for value, complaint := range map[string]string{
		`{"id":9007199254740992,"mail":"a@b"}`: "",
		`{"id":9007199254740993}`:              "/id",
		`{"id":1,"code":"b"}`:                  "/code",
		`{}`:                                   "'id'",
	} {
		if err := schema.Check(value); (err == nil) != (complaint == "") || err != nil && !strings.Contains(err.Error(), complaint) {
			t.Errorf("%s gave %v", value, err)
		}
	}
}
