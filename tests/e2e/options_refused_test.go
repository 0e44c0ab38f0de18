package e2e_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/copilotd/copilotd/bridge/runtime/runtimetest"
	"github.com/copilotd/copilotd/tests/harness"
)

// wantRefusedStart checks that the daemon exits with one line that has all the given parts.
func wantRefusedStart(t *testing.T, env, flags []string, parts ...string) {
	t.Helper()
	args := slices.Concat([]string{"serve", "--listen", "127.0.0.1:0", "--data-dir", t.TempDir()}, flags)
	daemon := exec.CommandContext(harness.Context(t), harness.Binary(), args...)
	daemon.Env = slices.Concat(harness.Environ(), []string{"COPILOT_CLI_PATH=" + runtimetest.Path(t)}, env)
	output, err := daemon.CombinedOutput()
	if err == nil || strings.Count(string(output), "\n") != 1 {
		t.Fatalf("with %q the daemon ended with %v, want a failure and one line:\n%s", flags, err, output)
	}
	for _, part := range parts {
		if !strings.Contains(string(output), part) {
			t.Errorf("with %q the refusal lacks %q: %s", flags, part, output)
		}
	}
}

// writeOption returns the path of a new file.
func writeOption(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "option")
	writeBelow(t, path, content)
	return path
}

func writeBelow(t *testing.T, path, content string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(content), 0o700); err != nil {
		t.Fatal(err)
	}
}

func TestBadOptionsAreRefusedInOneLine(t *testing.T) {
	t.Parallel()
	places := strings.NewReplacer("URL", startOwnRuntime(t).port, "FILE", writeOption(t, "secret"),
		"EMPTY", writeOption(t, "\n"), "ABSENT", filepath.Join(t.TempDir(), "absent"))
	for flags, want := range map[string]string{
		"--host-access":                                         "--listen unix:PATH",
		"--runtime-transport pigeon":                            "stdio, tcp or inprocess",
		"--runtime-url https://127.0.0.1:URL":                   "without TLS",
		"--runtime-url 65536":                                   "from 1 to 65535",
		"--runtime-url URL --runtime-transport stdio":           "--runtime-transport cannot be used with --runtime-url",
		"--runtime-url URL --runtime-path FILE":                 "--runtime-path cannot be used with --runtime-url",
		"--runtime-url URL --runtime-env A=b":                   "--runtime-env cannot be used with --runtime-url",
		"--runtime-url URL --logged-in-user":                    "--logged-in-user cannot be used with --runtime-url",
		"--runtime-url URL --runtime-token-file EMPTY":          "on one line",
		"--runtime-token-file FILE":                             "needs --runtime-url",
		"--github-token-file ABSENT":                            "--github-token-file: open",
		"--github-token-file FILE --logged-in-user":             "cannot be used with --logged-in-user",
		"--github-token-file FILE --provider-url http://model":  "cannot be used with --provider-url",
		"--runtime-work-dir FILE":                               "is not a directory",
		"--runtime-home FILE":                                   "--runtime-home",
		"--runtime-arg=--port=1":                                "use --runtime-transport",
		"--runtime-env COPILOT_HOME=x":                          "use --runtime-home",
		"--runtime-env COPILOT_UNSET":                           "no such variable",
		"--runtime-env =x":                                      "KEY=VALUE",
		"--runtime-log-level warn":                              "none, error, warning",
		"--builtin-plugin-dir plugins":                          "not an absolute path",
		"--builtin-plugin-dir ABSENT":                           "is not a directory",
		"--runtime-otel-endpoint collector":                     "http or https URL",
		"--runtime-otel-endpoint x --runtime-otel-file FILE":    "one exporter",
		"--runtime-otel-capture-content":                        "needs --runtime-otel-endpoint or --runtime-otel-file",
		"--runtime-otel-file FILE --runtime-otel-protocol grpc": "needs --runtime-otel-endpoint",
	} {
		args := strings.Fields(flags)
		for i := range args {
			args[i] = places.Replace(args[i])
		}
		wantRefusedStart(t, nil, args, want)
	}
	wantRefusedStart(t, []string{"COPILOT_GITHUB_TOKEN=x"}, []string{"--logged-in-user"}, "each names a GitHub identity")
	wantRefusedStart(t, []string{"COPILOTD_HOST_ACCESS=true"}, nil, "--listen unix:PATH")
	wantRefusedStart(t, []string{"COPILOTD_RUNTIME_URL=" + places.Replace("URL")}, []string{"--runtime-log-level", "all"}, "--runtime-url")
}
