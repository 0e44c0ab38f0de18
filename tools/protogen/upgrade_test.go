package main

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
)

var (
	olderSchemas = flag.String("older-schemas", "", "an older runtime's schemas `directory`, for TestUpgrade")
	bufPath      = flag.String("buf", "buf", "the buf `executable`, for TestUpgrade")
)

// Had the first release been derived from an older runtime, moving to the pinned one would break no client, by buf's
// strictest rules. Every public method is offered, so that the result does not depend on what the table leaves out.
func TestUpgrade(t *testing.T) {
	if *olderSchemas == "" || *realSchemas == "" {
		t.Skip("needs two runtimes' schemas; make check-upgrade gets them")
	}
	l := lock{}
	before := publish(t, *olderSchemas, l)
	oldMethods := len(l.rpcs())
	after := publish(t, *realSchemas, relock(t, l))
	if out, err := breaking(after, before); err != nil {
		t.Errorf("the upgrade breaks clients: %v\n%s", err, out)
	}
	t.Logf("%d methods were published first", oldMethods)

	// The same check must object when the lock is lost, or it shows nothing.
	if out, err := breaking(publish(t, *realSchemas, lock{}), before); exitCode(err) != bufFoundBreaks {
		t.Errorf("numbering from scratch should break clients, but buf says: %v\n%.500s", err, out)
	}
}

const bufFoundBreaks = 100

func exitCode(err error) int {
	if exit, ok := err.(*exec.ExitError); ok { //nolint:errorlint // It is never wrapped.
		return exit.ExitCode()
	}
	return 0
}

func breaking(module, against string) ([]byte, error) {
	const strictest = `{"version":"v2","breaking":{"use":["FILE"]}}`
	return exec.Command(*bufPath, "breaking", module, "--against", against, "--config", strictest).CombinedOutput()
}

// relock takes a lock through its form on disk, as a separate run would.
func relock(t *testing.T, l lock) lock {
	t.Helper()
	l, err := parseLock(l.encode())
	if err != nil {
		t.Fatal(err)
	}
	return l
}

// publish folds schemas into l, and returns a directory with the proto files and their imports.
func publish(t *testing.T, schemas string, l lock) string {
	t.Helper()
	c, err := loadCatalog(os.DirFS(schemas))
	if err != nil {
		t.Fatal(err)
	}
	if err := l.update(c, rulesFor(c, l)); err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	for _, imported := range []string{"buf", "copilotd/options"} {
		if err := os.CopyFS(filepath.Join(dir, imported), os.DirFS("../../proto/"+imported)); err != nil {
			t.Fatal(err)
		}
	}
	if err := writeProtos(dir, l); err != nil {
		t.Fatal(err)
	}
	return dir
}

// rulesFor fits the rules to any release. Marks name fields of the pinned one, and buf disregards them.
func rulesFor(c *catalog, l lock) rules {
	r := runtimeRules
	r.marks, r.methods = nil, table{}
	r.roots = slices.DeleteFunc(slices.Clone(r.roots), func(r root) bool {
		return c.definitions[r.definition] == nil && c.methods[r.method].Name == ""
	})
	for name := range l.rpcs() {
		r.methods[name] = &entry{role: "admin"}
	}
	for name, m := range c.methods {
		if m.public() {
			r.methods[name] = &entry{role: "admin"}
		}
	}
	return r
}
