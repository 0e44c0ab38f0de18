package main

import (
	"strings"
	"testing"
)

func withFields(f flow, properties string, required ...string) release {
	return rootT(f, `'T':`+object(properties, required...))
}

func enumOf(values string) release { return rootT(input, `'T':{'type':'string','enum':[`+values+`]}`) }

func TestEvolution(t *testing.T) {
	const a, b, c = `'a':` + text, `'b':` + text, `'c':` + text
	for _, tc := range []struct {
		name     string
		releases []release
		want     string
	}{
		{
			"numbers follow the wire name, not the order",
			[]release{withFields(input, a+","+b), withFields(input, c+","+b+","+a)},
			`message T { optional string a = 1; optional string b = 2; optional string c = 3; }`,
		},
		{
			"a removed field stays, and is not required",
			[]release{withFields(input, a+","+b, "b"), withFields(input, a), withFields(input, a+","+c)},
			`message T { optional string a = 1; string b = 2 [deprecated = true]; optional string c = 3; }`,
		},
		{
			"a field that returns gets its number back",
			[]release{withFields(input, a), withFields(input, b), withFields(input, b+","+a)},
			`message T { optional string a = 1; optional string b = 2; }`,
		},
		{
			"a retyped field gets a new name and number",
			[]release{withFields(input, a), withFields(input, `'a':`+integer), withFields(input, `'a':{}`)},
			`message T { optional string a = 1 [deprecated = true, purpose = PURPOSE_RETIRED]; optional int64 a_v2 = 2 [deprecated = true, purpose = PURPOSE_RETIRED]; string a_v3_json = 3 [wire_name = "a"]; }`,
		},
		{
			"a retyped enum takes its raw field along",
			[]release{withFields(output, `'a':{'type':'string','enum':['x']}`), withFields(output, a)},
			`string a_raw = 2 [deprecated = true, purpose = PURPOSE_RETIRED]; optional string a_v2 = 3 [wire_name = "a"]; }`,
		},
		{
			"a type that returns gets its field back",
			[]release{withFields(input, a), withFields(input, `'a':`+integer), withFields(input, a)},
			`message T { optional string a = 1; optional int64 a_v2 = 2 [deprecated = true, purpose = PURPOSE_RETIRED]; }`,
		},
		{
			"becoming required keeps presence",
			[]release{withFields(input, a+`,'b':`+texts), withFields(input, a+`,'b':`+texts, "a", "b")},
			`message StringList { option shape = SHAPE_WRAPPER; repeated string values = 1; } message T { optional string a = 1 [required = true]; StringList b = 2 [required = true]; }`,
		},
		{
			"an output that becomes optional keeps its field",
			[]release{withFields(output, a, "a"), withFields(output, a)},
			`message T { string a = 1; }`,
		},
		{
			"an input that becomes optional needs presence",
			[]release{withFields(input, a, "a"), withFields(input, a)},
			`optional string a_v2 = 2 [wire_name = "a"]; }`,
		},
		{
			"enum values only accumulate",
			[]release{enumOf(`'a','b'`), enumOf(`'c','b'`)},
			`enum T { T_UNSPECIFIED = 0; T_A = 1 [deprecated = true]; T_B = 2; T_C = 3; }`,
		},
		{
			"a name that changes kind gets a version",
			[]release{enumOf(`'a'`), withFields(input, a), withFields(input, a)},
			`enum T { option deprecated = true; T_UNSPECIFIED = 0; T_A = 1; } message TV2 { optional string a = 1; }`,
		},
		{
			"an arm is known by any of its tags",
			[]release{
				rootT(input, `'T':{'anyOf':[@A,@B]},'A':`+tagged("k", `'a'`)+`,'B':`+tagged("k", `'b'`)),
				rootT(input, `'T':{'anyOf':[@B,@A]},'A':`+object(`'k':{'type':'string','enum':['z','a']}`, "k")+`,'B':`+tagged("k", `'b'`)),
			},
			`oneof k { A a = 1 [tag = "z", tag = "a"]; B b = 2; }`,
		},
		{
			"a published name never yields to a new one",
			[]release{withFields(input, `'hasA':`+text), withFields(input, `'hasA':`+text+","+a)},
			`message T { optional string has_a = 1; optional string a_field = 2 [wire_name = "a"]; }`,
		},
	} {
		t.Run(tc.name, func(t *testing.T) {
			assertContains(t, condensed(mustGenerate(t, tc.releases...), typesFile), tc.want)
		})
	}
}

func TestEventsAfterTheFirstReleaseAreMarked(t *testing.T) {
	first := release{events: event("old", object(""))}
	second := release{events: event("new", object("")) + "," + first.events}
	assertContains(t, condensed(mustGenerate(t, first, second, second), eventsFile),
		`oneof data { OldData old = 8; NewData new = 9 [added_later = true]; }`)
}

func TestNamesThatBreakALanguage(t *testing.T) {
	l := mustGenerate(t, rootT(input, `'String':`+object("")+`,'T':`+object(
		`'send':@String,'from':@String,'descriptor':@String,'2fa':@String,'clearX':@String,'xBytes':@String,'x':`+text)))
	assertContains(t, condensed(l, typesFile),
		`StringType send_field = 1 [wire_name = "send"];`, ` from_field = 2 `, ` descriptor_field = 3 `,
		` field2fa = 4 [wire_name = "2fa"];`, ` clear_x_field = 5 `, ` x_bytes_field = 6 `, ` x = 7;`)
}

func TestFailures(t *testing.T) {
	eventInPublishedType := []release{withFields(output, ""), withFields(output, `'e':@SessionEvent`)}
	unmergeable := rootT(input, `'T':{'anyOf':[`+object(`'a':`+text)+`,`+object(`'a':`+integer)+`]}`)
	unmergeable.rules.merged = []string{"T"}
	for want, releases := range map[string][]release{
		"T.aB and T.a_b collide":              {withFields(input, `'aB':`+text+`,'a_b':`+text)},
		"T.a1 and T.a_1 collide":              {withFields(input, `'a1':`+text), withFields(input, `'a_1':`+text)},
		"T.a-b and T.a_b collide":             {enumOf(`'a-b','a_b'`)},
		"zero value of T and T.unspecified":   {enumOf(`'unspecified'`)},
		"TXy: an unnamed type collides":       {rootT(input, `'TXy':`+text+`,'T':`+object(`'xy':`+object("")))},
		"TAB: two types collide":              {withFields(input, `'a':`+object(`'b':`+object(""))+`,'aB':`+object(""))},
		"Missing: no such definition":         {withFields(input, `'a':@Missing`)},
		"references go in a circle":           {rootT(input, `'T':@U,'U':@T`)},
		"root gone: no such method":           {{rules: rules{roots: []root{{method: "gone"}}}}},
		"SessionEvent differs":                {{definitions: `'SessionEvent':` + text}},
		"an event needs a constant type":      {{events: object("")}},
		"cannot merge branches that disagree": {unmergeable},
		"types.proto and cannot use an event": eventInPublishedType,
	} {
		t.Run(want, func(t *testing.T) {
			if _, err := generate(releases...); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got error %v", err)
			}
		})
	}
}

func TestRenamesSettleCollisions(t *testing.T) {
	r := rootT(input, `'TAB':`+text+`,'T':`+object(`'aB':`+object("")+`,'a_b':`+text))
	r.rules.renames = map[string]string{"TAB": "Inner", "T.a_b": "other"}
	assertContains(t, condensed(mustGenerate(t, r), typesFile),
		`message T { Inner a_b = 1; optional string other = 2 [wire_name = "a_b"]; }`)
}
