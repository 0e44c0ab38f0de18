package main

import (
	"fmt"
	"testing"
	"testing/fstest"
)

func TestTableSyntax(t *testing.T) {
	for text, want := range map[string]string{
		"a":                       "line 1: a: needs a role, use or omit",
		"# note\n\na root":        `line 3: a: "root" is not use, omit or a role`,
		"a admin url":             `"url" is not an access class`,
		"a admin policy policy":   "has the class policy twice",
		"a use # Send":            "use needs an RPC",
		"a omit":                  "omit takes a # reason",
		"a omit #  ":              "omit takes a # reason",
		"a omit policy # why":     "omit takes a # reason",
		"a admin\r\na omit # why": "line 2: a: already on line 1",
	} {
		_, err := parseTable(text)
		assertContains(t, fmt.Sprint(err), want)
	}
}

func TestTableAndSchemasMustAgree(t *testing.T) {
	core, err := coreRPCs(fstest.MapFS{"copilotd/v1/x.proto": {
		Data: []byte("service One {\n  // rpc Not(\n  rpc Send(A) returns (B);\n}\nservice Two {\n  rpc List(A) returns (B);\n}"),
	}})
	if err != nil {
		t.Fatal(err)
	}
	published := mustGenerate(t, offering(t, "old admin", rpcMethod("old", "null", "null")))
	c, err := loadCatalog(release{
		methods: rpcMethod("a", "null", "null") + `,'b':{'rpcMethod':'hidden','visibility':'internal'}`,
	}.files())
	if err != nil {
		t.Fatal(err)
	}
	for text, want := range map[string]string{
		"old admin\na use One.Send Two.List": "<nil>",
		"old admin":                          "a has no line",
		"a admin":                            "old has no line",
		"old admin\na admin\nb admin":        "line 3: b: is neither a public method",
		"old admin\na admin\nhidden admin":   "line 3: hidden: is neither a public method",
		"old admin\na use Two.Send":          "line 2: a: copilotd.v1 has no RPC Two.Send",
		"old admin\na use One.Not":           "has no RPC One.Not",
	} {
		assertContains(t, fmt.Sprint(mustParse(t, text).check(c, published, core)), want)
	}
}

func mustParse(t *testing.T, text string) table {
	t.Helper()
	parsed, err := parseTable(text)
	if err != nil {
		t.Fatal(err)
	}
	return parsed
}
