//go:build polyglot

package clients_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/copilotd/copilotd/tests/harness"
)

func init() { libraries = append(libraries, library{name: "typescript", dir: "typescript"}) }

// The example is compiled against the installed declarations, and runs without the optional OpenTelemetry API.
func TestTypeScriptPackageRunsItsReadmeExample(t *testing.T) {
	t.Parallel()
	build(t, "typescript", "package")
	dir, tools := t.TempDir(), clientsPath(t, "typescript", "node_modules")
	for name, content := range map[string]string{
		"package.json": `{"type": "module"}`,
		"main.ts":      readmeExample(t, "typescript", "ts", 20),
	} {
		harness.Try(0, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600)).Must(t)
	}
	run(t, dir, "npm", "install", "--prefer-offline", "--no-audit", "--no-fund", clientsPath(t, "typescript", "dist", "copilotd-client.tgz"), "zod")
	run(t, dir, filepath.Join(tools, ".bin", "tsc"), "--strict", "--skipLibCheck", "--module", "nodenext", "main.ts")
	wantToolResult(t, run(t, dir, "node", "main.js"), "sunny")
}

func TestTypeScriptUnitTests(t *testing.T) {
	t.Parallel()
	build(t, "typescript", "test")
}
