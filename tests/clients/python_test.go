//go:build polyglot

package clients_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/copilotd/copilotd/tests/harness"
)

func init() {
	libraries = append(libraries,
		library{name: "python-asyncio", dir: "python", args: []string{"asyncio"}},
		library{name: "python-sync", dir: "python", args: []string{"sync"}},
	)
}

func TestPythonPackageRunsItsReadmeExample(t *testing.T) {
	t.Parallel()
	build(t, "python", "package")
	wheels := harness.Try(filepath.Glob(clientsPath(t, "python", "dist", "*.whl"))).Must(t)
	if len(wheels) != 1 {
		t.Fatalf("dist has the wheels %q, want one", wheels)
	}
	example, dir := readmeExample(t, "python", "python", 20), t.TempDir()
	harness.Try(0, os.WriteFile(filepath.Join(dir, "example.py"), []byte(example), 0o600)).Must(t)
	run(t, dir, "python3", "-m", "venv", "--without-pip", "venv")
	python := filepath.Join(dir, "venv", "bin", "python")
	pip := func(arguments ...string) {
		tools := clientsPath(t, "python", ".venv", "bin", "python")
		run(t, dir, append([]string{tools, "-m", "pip", "--python", python, "--quiet"}, arguments...)...)
	}

	pip("install", "--no-compile", wheels[0])
	wantToolResult(t, run(t, dir, python, "example.py"), "sunny")

	// The dependencies stay. A snapshot has no generated code, so this build starts from the contract.
	pip("uninstall", "--yes", "copilotd")
	pip("install", "--no-compile", "git+file://"+snapshot(t)+"#subdirectory=clients/python")
	wantToolResult(t, run(t, dir, python, "example.py"), "sunny")
}

// These cover what is Python's own, such as schemas, threads and signals.
func TestPythonSuite(t *testing.T) {
	t.Parallel()
	build(t, "python", "driver")
	address := startProxy(t, startService(t).daemon).Addr().String()
	run(t, clientsPath(t, "python"), "env", "TEST_DAEMON="+address, "TEST_TOKEN="+token, ".venv/bin/python", "-m", "pytest", "--quiet")
}
