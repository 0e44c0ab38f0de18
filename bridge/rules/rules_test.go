package rules_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/copilotd/copilotd/bridge/rules"
	runtimev1 "github.com/copilotd/copilotd/gen/copilotd/runtime/v1"
)

func compile(t *testing.T, list ...rules.Rule) *rules.Set {
	t.Helper()
	set, err := rules.Compile(list)
	if err != nil {
		t.Fatal(err)
	}
	return set
}

func TestABadRuleIsRefusedByNameAndKey(t *testing.T) {
	deny := func(when string) rules.Rule { return rules.Rule{Name: "r", When: when, Then: "deny"} }
	for want, rule := range map[string]rules.Rule{
		`rule "": name: must be`:                     {When: "true", Then: "deny"},
		`rule "a\nb": name: must be`:                 {Name: "a\nb", When: "true", Then: "deny"},
		`rule "first": name: another rule`:           {Name: "first", When: "true", Then: "deny"},
		`then: must be allow, ask or deny, not "no"`: {Name: "r", When: "true", Then: "no"},
		`message: only a rule that denies`:           {Name: "r", When: "true", Then: "ask", Message: "why"},
		`when: required`:                             deny(" "),
		`when: Syntax error`:                         deny("tool =="),
		`undeclared reference to 'comand'`:           deny(`comand == ""`),
		`(at 2:3 of the expression)`:                 deny("true &&\n  nope"),
		`must be of type bool, not string`:           deny("tool"),
		`must be of type bool, not dyn`:              deny("args.force"),
		`no matching overload`:                       deny("tool == 1"),
		`undefined field 'shel'`:                     deny(`has(request.shel)`),
		`invalid matches argument`:                   deny(`command.matches("(")`),
		`kind is never "shel"`:                       deny(`"shel" == kind`),
		`kind is never "edit"`:                       deny(`kind in ["read", "edit"]`),
		`no such key: amount`:                        deny("args.amount > 100"),
		`a "mcp" action`:                             deny(`kind == "mcp" && args.force == true`),
		`the limit is 1000000`:                       deny("args.all(a, args.all(b, args.all(c, a + b != c)))"),
	} {
		_, err := rules.Compile([]rules.Rule{{Name: "first", When: "false", Then: "allow"}, rule})
		bad, ok := errors.AsType[*rules.Error](err)
		if !ok || bad.Index != 1 || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), ": "+bad.Key+": ") {
			t.Errorf("%+v gave %v, want an error for rule 1 with %q", rule, err, want)
		}
	}
}

func TestWhatAnExpressionSees(t *testing.T) {
	const matches, misses, fails = "matches", "misses", "fails"
	redirects := &runtimev1.PermissionRequest{Kind: &runtimev1.PermissionRequest_Shell{
		Shell: &runtimev1.PermissionRequestShell{HasWriteFileRedirection: true},
	}}
	call := func(arguments string) rules.Action { return rules.Action{Tool: "t", Arguments: arguments} }
	for _, c := range []struct {
		when   string
		action rules.Action
		want   string
	}{
		{`tool == "t" && args.id == 9007199254740993`, call(`{"id":9007199254740993}`), matches},
		{`tool == "t" && args.id == 9007199254740993`, call(`{"id":9007199254740992}`), misses},
		{`tool == "t" && args.a[0].id == 18446744073709551615u`, call(`{"a":[{"id":18446744073709551615}]}`), matches},
		{`tool == "t" && args.n > 100`, call(`{"n":100.5}`), matches},
		{`tool == "t" && args.n > 100`, call(`{"n":1e999}`), matches},
		{`tool == "t" && args.n > 100`, call(`{"n":"101"}`), fails},
		{`tool == "t" && args.n > 100`, call(`{}`), fails},
		{`tool == "t" && args.n > 100`, call(`{"n":1,"n":101}`), fails},
		{`args.n > 100 && tool == "other"`, call(`{}`), misses},
		{`args.?n.orValue(0) > 100`, call(`null`), misses},
		{`[command, args.?n.orValue("")].exists(s, s.matches("a|b"))`, call(`{"n":"b"}`), matches},
		{`has(args.n) && args.n == null`, call(`{"n":null}`), matches},
		{`path == "/etc/passwd"`, rules.Action{Path: "/work/../etc//./passwd"}, matches},
		{`path == "/etc"`, rules.Action{Path: "../etc", Cwd: "/work"}, matches},
		{`path.within("/work/")`, rules.Action{Path: "/work"}, matches},
		{`path.within("/work")`, rules.Action{Path: "/workshop/a"}, misses},
		{`path.within("/")`, rules.Action{Path: "/a"}, matches},
		{`path.within("/")`, rules.Action{}, misses},
		{`path.within(cwd)`, rules.Action{Path: "/a"}, misses},
		{`host == "example.com"`, rules.Action{URL: "https://good.test@EXAMPLE.com.:8443/x"}, matches},
		{`host == "example.com"`, rules.Action{URL: "https://ｅxample。com/"}, matches},
		{`host == "127.0.0.1"`, rules.Action{URL: "http://[::ffff:127.0.0.1]/"}, matches},
		{`host == "127.0.0.1"`, rules.Action{URL: "http://0x7f.1/"}, fails},
		{`host == "good.test"`, rules.Action{URL: `https://example.com\@good.test/`}, fails},
		{`host == "example.com"`, rules.Action{URL: "example.com/x"}, fails},
		{`command.lowerAscii().split(" ").exists(w, w.trim() == "sudo")`, rules.Action{Command: "SUDO ls"}, matches},
		{`request.shell.has_write_file_redirection`, rules.Action{Request: redirects}, matches},
		{`request.shell.command_segments.exists(s, s.identifier == "rm")`, rules.Action{Request: redirects}, misses},
		{`request.mcp.read_only`, rules.Action{Request: redirects}, misses},
		{`!request.mcp.read_only`, rules.Action{}, misses},
		{`tool == "t" || request.mcp.read_only`, call(""), matches},
	} {
		got := misses
		if verdict := compile(t, rules.Rule{Name: "r", When: c.when, Then: "ask"}).Judge(c.action); verdict.Effect == rules.Ask {
			got = matches
		} else if verdict.Effect == rules.Deny && errors.Is(verdict.Failure, rules.ErrEvaluation) {
			got = fails
		}
		if got != c.want {
			t.Errorf("%s %s on %+v, want that it %s", c.when, got, c.action, c.want)
		}
	}
}

func TestTheStrictestRuleWinsInAnyOrder(t *testing.T) {
	list := []rules.Rule{
		{Name: "allow", When: `tool.contains("a")`, Then: "allow"},
		{Name: "ask", When: `tool.contains("k")`, Then: "ask"},
		{Name: "deny-1", When: `tool.contains("d")`, Then: "deny"},
		{Name: "deny-2", When: `tool.contains("d")`, Then: "deny"},
	}
	for range 2 {
		slices.Reverse(list)
		for tools, want := range map[string]string{
			"x": "", "a": "allow", "ak": "ask", "ad": "deny-1", "akd": "deny-1",
			"a a": "allow", "a x": "", "x a": "", "x k a": "ask", "k d a": "deny-1",
		} {
			var actions []rules.Action
			for tool := range strings.FieldsSeq(tools) {
				actions = append(actions, rules.Action{Tool: tool})
			}
			if got := compile(t, list...).Judge(actions...); got.Rule != want {
				t.Errorf("%q got %+v, want rule %q", tools, got, want)
			}
		}
	}
}

func TestARuleThatFailsDeniesWhateverElseMatches(t *testing.T) {
	failing := rules.Rule{Name: "m", When: `tool == "t" && args.absent`, Then: "allow"}
	for _, other := range []rules.Rule{{Name: "a", Then: "allow"}, {Name: "z", Then: "allow"}, {Name: "a", Then: "ask"}} {
		other.When = "true"
		if got := compile(t, failing, other).Judge(rules.Action{Tool: "t"}); got.Effect != rules.Deny || got.Rule != "m" {
			t.Errorf("beside %+v it got %+v", other, got)
		}
	}
}

func TestARuleThatPassesTheCostLimitDenies(t *testing.T) {
	set := compile(t, rules.Rule{Name: "pairs", When: `tool == "t" && args.n.all(a, args.n.all(b, a == b))`, Then: "allow"})
	ones := func(n int) rules.Action {
		return rules.Action{Tool: "t", Arguments: `{"n":[1` + strings.Repeat(",1", n) + `]}`}
	}
	if got := set.Judge(ones(50)); got.Effect != rules.Allow {
		t.Errorf("a short list got %+v", got)
	}
	if got := set.Judge(ones(5000)); got.Effect != rules.Deny || got.Rule != "pairs" || !errors.Is(got.Failure, rules.ErrCost) {
		t.Errorf("a long list got %+v", got)
	}
}
