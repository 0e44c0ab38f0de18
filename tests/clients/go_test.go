//go:build polyglot

package clients_test

import (
	"go/format"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/copilotd/copilotd/tests/harness"
)

const module = "github.com/copilotd/copilotd"

// The module comes from a git URL, into a module cache of the test's own. Its dependencies come from the usual cache.
func TestGoPackageRunsItsReadmeExample(t *testing.T) {
	t.Parallel()
	example, dir, cache := readmeExample(t, "go", "go", 20), t.TempDir(), t.TempDir()
	if formatted := harness.Try(format.Source([]byte(example))).Must(t); string(formatted) != example {
		t.Errorf("gofmt would make the example:\n%s", formatted)
	}
	harness.Try(0, os.WriteFile(filepath.Join(dir, "main.go"), []byte(example), 0o600)).Must(t)
	repository := snapshot(t)
	settings := strings.Fields(run(t, ".", "go", "env", "GOMODCACHE", "GOPROXY"))
	goTool := func(arguments ...string) string {
		return run(t, dir, append([]string{
			"env", "GOMODCACHE=" + cache, "GOFLAGS=-modcacherw -trimpath -buildvcs=false", "GONOSUMDB=*", "GONOPROXY=" + module,
			"GOPROXY=file://" + settings[0] + "/cache/download," + settings[1],
			"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://" + repository + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module,
			"GIT_ALLOW_PROTOCOL=file", "go",
		}, arguments...)...)
	}
	goTool("mod", "init", "example")
	goTool("get", module+"/clients/go@main")
	wantToolResult(t, goTool("run", "."), "sunny")
}
