package e2e_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/copilotd/copilotd/tests/harness"
)

func TestTheManualsRulesDoWhatTheySay(t *testing.T) {
	page := string(harness.Try(os.ReadFile("../../docs/rules.md")).Must(t))
	examples := regexp.MustCompile("(?s)```yaml\ntenants:\n  default:\n    rules:(.*?)\n```").FindAllStringSubmatch(page, -1)
	if len(examples) != 2 {
		t.Fatalf("the page has %d examples", len(examples))
	}
	r := newRuleRig(t, examples[0][1]+examples[1][1])
	r.Start()
	dir := harness.Try(filepath.EvalSymlinks(treeOf(t, map[string]string{"a": "read it"}))).Must(t)
	s := r.ruled(t, fmt.Sprintf(approveAll+`tools {name: "refund"} working_directory: %q mcp {servers {key: "tracker" value {http {url: %q}}}}`,
		dir, harness.StartMCP(t).URL))
	for call, who := range map[string]string{
		`call refund {"amount":100}`:                   "nobody",
		`call refund {"amount":100.5}`:                 "client for large-refunds",
		`call refund {"amount":1,"force":true}`:        "no-force",
		callView("a"):                                  "read-the-project",
		callCreate(dir + "/b"):                         "nobody",
		callCreate(dir + "/../b"):                      "write-only-the-project",
		callShell("git status"):                        "known-commands",
		callShell("git status; true"):                  "nobody",
		`call web_fetch {"url":"` + r.model.URL + `"}`: "known-hosts",
		`call tracker-echo {"text":"hi"}`:              "client for changes-to-the-tracker",
		askAgent("explore", callShell("true")):         "no-shell-in-sub-agents",
	} {
		s.want(call, who)
	}
}

func TestABadRuleStopsTheDaemonWithItsLine(t *testing.T) {
	t.Parallel()
	const good = "\n      - {name: good, when: 'true', then: allow}\n      - name: bad\n"
	for rest, want := range map[string][]string{
		"        then: deny\n        when: tol == 'x'":   {`copilotd.yaml:7: rule "bad": when:`, "'tol'"},
		"        when: 'true'\n        then: refuse":     {`copilotd.yaml:7: rule "bad": then:`},
		"        then: deny":                             {`copilotd.yaml:5: rule "bad": when: required`},
		"        then: deny\n        when: !has(args.x)": {"copilotd.yaml:7:", "put it in quotes"},
		"        then: deny\n        if: 'true'":         {"copilotd.yaml:7:", "if"},
	} {
		file := tempFileWith(t, "copilotd.yaml", withRules(good+rest))
		runCopilotd(t, nil, "serve", "--config", file, "--listen", "127.0.0.1:0").wantOneErrorLine(t, want...)
	}
}

func TestRulesAreOneTenants(t *testing.T) {
	t.Parallel()
	model := harness.StartModel(t, callOnRequest)
	d := harness.StartConfig(t, model, `
tenants:
  strict:
    principals: [{name: ann, token_sha256: HASH(ann), roles: [operator, handler, approver]}]
    rules: [{name: no-notes, when: tool == "note" && cwd == "", then: deny}]
  lax:
    principals: [{name: bob, token_sha256: HASH(bob), roles: [operator, handler, approver]}]
`)
	for token, who := range map[string]string{"ann": "no-notes", "bob": "nobody"} {
		r := &configRig{Daemon: d.As(token), t: t, model: model}
		s := r.ruled(t, `tools {name: "note" skip_permission: true}`)
		s.want(callNote("hi"), who)
		if hooks, asks := r.events(s.id, "hook.start"), r.events(s.id, "permission.requested"); token == "bob" && len(hooks)+len(asks) > 0 {
			t.Errorf("a tenant without rules got %v and %v", hooks, asks)
		}
	}
}
