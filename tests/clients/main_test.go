// Package clients_test holds every client library to the same behaviour, on the real daemon and runtime.
package clients_test

import (
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/copilotd/copilotd/tests/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// library is a driver of the directory clients/dir. Args go to its conformance/run.
type library struct {
	name, dir string
	args      []string
}

// libraries is added to by each other language's file, under the build tag polyglot.
var libraries = []library{{name: "go", dir: "go"}}

// clientsPath is the absolute path of something in clients/.
func clientsPath(t *testing.T, parts ...string) string {
	t.Helper()
	return harness.Try(filepath.Abs(filepath.Join(append([]string{"..", "..", "clients"}, parts...)...))).Must(t)
}

// run returns the output of a command, which must succeed. A build can take any time, so it has no deadline of its own.
func run(t *testing.T, dir string, command ...string) string {
	t.Helper()
	process := exec.CommandContext(t.Context(), command[0], command[1:]...)
	process.Dir = dir
	out, err := process.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", strings.Join(command, " "), err, out)
	}
	return string(out)
}

// builds maps a directory to the mutex that keeps two runs of make out of it.
var builds sync.Map

// build makes a target of the Makefile in clients/dir.
func build(t *testing.T, dir, target string) {
	t.Helper()
	lock, _ := builds.LoadOrStore(dir, &sync.Mutex{})
	lock.(*sync.Mutex).Lock()
	defer lock.(*sync.Mutex).Unlock()
	run(t, clientsPath(t, dir), "make", target)
}
