package main

import (
	"strings"
	"testing"
)

func TestFieldShapes(t *testing.T) {
	const definitions = `'E':{'type':'string','enum':['a']},'Loose':{'type':'object','x-opaque-json':true,'properties':{'a':` + text + `}},`
	for _, tc := range []struct {
		name, schema string
		flow         flow
		required     bool
		want         string
	}{
		{"required", integer, output, true, `int64 x = 1 [required = true];`},
		{"optional", `{'type':'number'}`, output, false, `optional double x = 1;`},
		{"duration", `{'type':'integer','format':'duration'}`, output, false, `optional int64 x = 1;`},
		{"time", `{'type':'string','format':'date-time'}`, output, false, `google.protobuf.Timestamp x = 1;`},
		{"base64", `{'type':'string','contentEncoding':'base64'}`, output, false, `optional bytes x = 1;`},
		{"extensible enum", `{'type':'string','x-extensible-enum':['a']}`, output, false, `optional string x = 1;`},
		{"deprecated", `{'type':'boolean','deprecated':true}`, output, false, `optional bool x = 1 [deprecated = true];`},
		{"impossible branch", `{'anyOf':[{'not':{}},` + text + `]}`, output, false, `optional string x = 1;`},
		{"nullable and required", `{'type':['string','null']}`, input, true, `optional string x = 1 [required = true, nullable = true];`},
		{"nullable output", `{'type':['string','null']}`, output, false, `optional string x = 1;`},
		{"nullable input", `{'type':['string','null']}`, input, false, `optional string x = 1; bool x_is_null = 2 [wire_name = "x", purpose = PURPOSE_NULL];`},
		{"output list", texts, output, false, `repeated string x = 1;`},
		{"input list", texts, input, false, `StringList x = 1;`},
		{"required input list", texts, input, true, `repeated string x = 1 [required = true];`},
		{"nullable required list", `{'anyOf':[` + texts + `,{'type':'null'}]}`, output, true, `StringList x = 1 [required = true, nullable = true];`},
		{"null items", `{'type':'array','items':{'type':['string','null']}}`, output, false, `repeated string x = 1;`},
		{"nested lists", `{'type':'array','items':` + texts + `}`, output, false, `repeated StringList x = 1;`},
		{"output map", `{'type':'object','additionalProperties':` + integer + `}`, output, false, `map<string, int64> x = 1;`},
		{"input map", `{'type':'object','additionalProperties':` + integer + `}`, input, false, `Int64Map x = 1;`},
		{"map of lists", `{'type':'object','additionalProperties':` + texts + `}`, output, false, `map<string, StringList> x = 1;`},
		{"map of enums", `{'type':'object','additionalProperties':@E}`, output, false, `map<string, string> x = 1;`},
		{"input map with nulls", `{'type':'object','additionalProperties':{'type':['string','null']}}`, input, false, `string x_json = 1 [object = true];`},
		{"opaque", `{'x-opaque-json':true}`, input, false, `string x_json = 1;`},
		{"list of opaque", `{'type':'array','items':{'x-opaque-json':true}}`, output, false, `repeated string x_json = 1;`},
		{"map of opaque", `{'type':'object','additionalProperties':{'x-opaque-json':true}}`, input, false, `string x_json = 1 [object = true];`},
		{"free-form object", `{'type':'object'}`, input, false, `string x_json = 1 [object = true];`},
		{"opaque flag on an object", `@Loose`, input, false, `string x_json = 1 [object = true];`},
		{"inline object", object(""), input, false, `TX x = 1;`},
		{"recursion", `@T`, input, false, `T x = 1;`},
		{"input enum", `@E`, input, false, `E x = 1;`},
		{"output enum", `@E`, output, false, `E x = 1; string x_raw = 2 [wire_name = "x", purpose = PURPOSE_UNKNOWN_ENUM];`},
		{"constant", `{'type':'boolean','const':true}`, input, true, `option fixed_json = '{"x":true}';`},
	} {
		t.Run(tc.name, func(t *testing.T) {
			var required []string
			if tc.required {
				required = []string{"x"}
			}
			l := mustGenerate(t, rootT(tc.flow, definitions+`'T':`+object(`'x':`+tc.schema, required...)))
			assertContains(t, condensed(l, typesFile), "message T { "+tc.want+" }")
		})
	}
}

func tagged(key, value string) string { return object(`'`+key+`':{'const':`+value+`}`, key) }

func TestTypeShapes(t *testing.T) {
	for _, tc := range []struct {
		name        string
		definitions string
		flow        flow
		rules       rules
		want        []string
	}{
		{
			name: "enum", definitions: `'T':{'type':'string','enum':['plain_word','allow-all','/v1/chat']}`,
			want: []string{`enum T { T_UNSPECIFIED = 0; T_PLAIN_WORD = 1; T_ALLOW_ALL = 2 [wire_value = "allow-all"]; T_V1_CHAT = 3 [wire_value = "/v1/chat"]; }`},
		},
		{
			name:        "names and hidden members",
			definitions: `'T':` + object(`'toolName':@A,'_meta':@A,'was_snake':@A,'resultJson':`+text+`,'secret':{'visibility':'internal'}`) + `,'A':` + object(""),
			want:        []string{`message T { A tool_name = 1; A meta = 2 [wire_name = "_meta"]; A was_snake = 3 [wire_name = "was_snake"]; optional string result_json = 4 [purpose = PURPOSE_STRING]; }`},
		},
		{
			name: "extra members", definitions: `'T':{'type':'object','properties':{'a':` + text + `},'additionalProperties':true}`,
			want: []string{`string extra_json = 2 [purpose = PURPOSE_EXTRA];`},
		},
		{
			name: "opaque root", definitions: `'T':{'type':'object','x-opaque-json':true,'properties':{'a':` + text + `}}`,
			want: []string{`message T { optional string a = 1; }`},
		},
		{
			name: "root that is a list", definitions: `'T':` + texts,
			want: []string{`message T { option shape = SHAPE_WRAPPER; repeated string values = 1; }`},
		},
		{
			name: "object that looks like a wrapper", definitions: `'T':` + object(`'values':`+texts),
			want: []string{`message T { option shape = SHAPE_OBJECT;`},
		},
		{
			name: "branches that only require", definitions: `'T':{'type':'object','properties':{'a':` + text + `},'anyOf':[{'required':['a']}]}`,
			want: []string{`message T { optional string a = 1; }`},
		},
		{
			name: "tagged union", flow: output,
			definitions: `'T':{'anyOf':[@A,` + tagged("kind", `'b-c'`) + `,{'visibility':'internal'}]},'A':` + tagged("kind", `'a'`),
			want: []string{
				`message T { option shape = SHAPE_UNION; option discriminator = "kind"; oneof kind { A a = 1; TBC b_c = 2 [tag = "b-c"]; string unknown_json = 3 [purpose = PURPOSE_UNKNOWN_ARM]; } }`,
				`message A { option fixed_json = '{"kind":"a"}'; }`,
			},
		},
		{
			name: "union of one", definitions: `'T':{'anyOf':[` + tagged("type", `'a'`) + `]}`,
			want: []string{`oneof type { TA a = 1; }`},
		},
		{
			name: "boolean tags", definitions: `'T':{'anyOf':[` + tagged("isFar", "true") + `,` + tagged("isFar", "false") + `]}`,
			want: []string{`oneof value { TIsFar is_far = 1 [bool_tag = true]; TNotFar not_far = 2 [bool_tag = false]; }`},
		},
		{
			name: "several tags and a default", rules: rules{defaultArms: map[string]string{"T": "pipe"}},
			definitions: `'T':{'anyOf':[@ViaPipe,` + tagged("type", `'web'`) + `]},'ViaPipe':` + object(`'type':{'type':'string','enum':['local','pipe']}`),
			want: []string{
				`ViaPipe pipe = 1 [tag = "local", tag = "pipe", default_arm = true];`,
				`message ViaPipe { ViaPipeType type = 1; }`,
			},
		},
		{
			name: "union by kind", definitions: `'T':{'x-opaque-json':true,'anyOf':[` + text + `,` + texts + `,` + object("") + `]}`,
			want: []string{`oneof value { string string_value = 1; StringList array_value = 2; TObject object_value = 3; }`},
		},
		{
			name: "union that cannot be told apart", definitions: `'T':{'anyOf':[` + object(`'a':`+text) + `,` + object(`'b':`+text) + `]}`,
			want: []string{`message T { option shape = SHAPE_WRAPPER; string value_json = 1 [required = true]; }`},
		},
		{
			name: "merged union", rules: rules{merged: []string{"T"}},
			definitions: `'T':{'anyOf':[` + object(`'k':{'const':'x'},'a':`+text, "k", "a") + `,` + object(`'k':{'type':'string','enum':['x','y']}`, "k") + `]}`,
			want:        []string{`message T { TK k = 1 [required = true]; optional string a = 2; }`, `TK_X = 1; TK_Y = 2; }`},
		},
	} {
		t.Run(tc.name, func(t *testing.T) {
			tc.rules.roots = []root{{definition: "T", flow: tc.flow}}
			l := mustGenerate(t, release{definitions: tc.definitions, rules: tc.rules})
			assertContains(t, condensed(l, typesFile), tc.want...)
		})
	}
}

func TestMethodRoots(t *testing.T) {
	l := mustGenerate(t, release{
		definitions: `'Named':` + object(""),
		methods: `'ns':{'get':{'rpcMethod':'ns.get','params':null,'result':` + texts + `},` +
			`'put':{'rpcMethod':'ns.put','params':` + object(`'x':`+texts) + `,'result':{'type':'null'}},` +
			`'log':{'rpcMethod':'ns.log','params':@Named,'result':` + object(`'event':@SessionEvent`) + `}}`,
		rules: rules{roots: []root{{method: "ns.get"}, {method: "ns.put"}, {method: "ns.log"}}},
	})
	assertContains(t, condensed(l, typesFile),
		`message NsGetParams {}`, `message NsGetReply { option shape = SHAPE_WRAPPER; repeated string values = 1; }`,
		`message NsPutParams { StringList x = 1; }`, `message NsPutReply {}`, `message Named {}`)
	assertContains(t, condensed(l, eventsFile), `message NsLogReply { SessionEvent event = 1; }`)
}

func TestMethodsThatAreNotRootsStillMakeInputs(t *testing.T) {
	r := rootT(output, `'T':`+object(`'x':`+texts))
	r.methods = `'put':{'rpcMethod':'put','params':` + object(`'t':@T`) + `}`
	assertContains(t, condensed(mustGenerate(t, r), typesFile), `message T { StringList x = 1; }`)
}

func TestEvents(t *testing.T) {
	l := mustGenerate(t, release{
		definitions: `'Seen':` + object(`'part':@Part`) + `,'Part':` + object("") + `,'Hidden':{'visibility':'internal',` + event("a.hidden", "@Part")[1:],
		events:      event("a.wasSeen", "@Seen") + `,@Hidden,` + event(busiestEvent, object("")),
	})
	assertContains(t, condensed(l, eventsFile),
		`option shape = SHAPE_EVENT; option internal_event = "a.hidden"; string id = 1`,
		`string data_json = 7; oneof data { AssistantMessageDeltaData assistant_message_delta = 8 [tag = "assistant.message_delta"]; Seen a_was_seen = 9 [tag = "a.wasSeen"]; } }`,
		`message Seen { Part part = 1; }`)
	assertContains(t, condensed(l, typesFile), `message Part {}`)
}

func TestCommentsAreTheGeneratorsOwn(t *testing.T) {
	l := mustGenerate(t, rootT(input, `'T':{'title':'PROSE','description':'PROSE',`+
		object(`'maxSize':{'type':'integer','description':'PROSE','default':5,'minimum':1,'maximum':9}`, "maxSize")[1:]))
	got := string(render(l, typesFile)) + string(l.encode())
	assertContains(t, got, "// `maxSize`. Required. Default: 5. Range: 1 to 9.\n")
	if strings.Contains(got, "PROSE") {
		t.Errorf("the schema's prose is in:\n%s", got)
	}
}
