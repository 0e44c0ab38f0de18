//go:build polyglot

package clients_test

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/copilotd/copilotd/mockmodel"
	"github.com/copilotd/copilotd/tests/harness"
)

// startExampleDaemon returns the address of a daemon as the docs start it: with no authentication, and with the scripted
// model that calls a session's first tool and quotes its result.
func startExampleDaemon(t *testing.T) string {
	t.Helper()
	return startProxy(t, harness.Start(t, harness.StartModel(t, mockmodel.Default()))).Addr().String()
}

// readmeExample returns the first code block of a language in clients/dir/README.md, pointed at a daemon of its own.
// A limit of 0 allows any number of lines.
func readmeExample(t *testing.T, dir, language string, limit int) string {
	t.Helper()
	readme := harness.Try(os.ReadFile(clientsPath(t, dir, "README.md"))).Must(t)
	block := regexp.MustCompile("(?s)```" + language + "\n(.*?)```").FindSubmatch(readme)
	if block == nil {
		t.Fatalf("the README has no %s block", language)
	}
	example := string(block[1])
	if lines := strings.Count(example, "\n"); limit > 0 && lines > limit {
		t.Errorf("the example has %d lines, and may have %d", lines, limit)
	}
	return strings.ReplaceAll(example, "127.0.0.1:50051", startExampleDaemon(t))
}

// wantToolResult checks that an example printed an answer in which the model quotes its tool's result.
func wantToolResult(t *testing.T, output, result string) {
	t.Helper()
	if !regexp.MustCompile(`The tool returned ".*` + regexp.QuoteMeta(result)).MatchString(output) {
		t.Errorf("the example printed %q, want the tool's result %q", output, result)
	}
}

// snapshot returns a git repository, outside the checkout, that holds the working tree as it is now.
func snapshot(t *testing.T) string {
	t.Helper()
	repository := t.TempDir()
	run(t, repository, "git", "init", "--quiet", "--initial-branch=main")
	run(t, clientsPath(t, ".."), "git", "--git-dir="+repository+"/.git", "--work-tree=.", "add", "--all")
	run(t, repository, "git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "--quiet", "--message=snapshot")
	return repository
}
