package e2e_test

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/copilotd/copilotd/tests/harness"
)

// commandOutput is what a finished command has left.
type commandOutput struct {
	stdout, stderr string
	code           int
}

// copilotdCommand runs the binary with a state directory of its own, and stops it if the test ends first.
func copilotdCommand(t *testing.T, env []string, args ...string) *exec.Cmd {
	command := exec.CommandContext(harness.Context(t), harness.Binary(), args...)
	command.Env = slices.Concat(harness.Environ(), []string{"XDG_STATE_HOME=" + t.TempDir()}, env)
	command.Cancel = func() error { return command.Process.Signal(syscall.SIGTERM) }
	command.WaitDelay = harness.Patience
	return command
}

func runCopilotd(t *testing.T, env []string, args ...string) commandOutput {
	t.Helper()
	command := copilotdCommand(t, env, args...)
	var stdout, stderr bytes.Buffer
	command.Stdout, command.Stderr = &stdout, &stderr
	if err := command.Run(); command.ProcessState == nil {
		t.Fatal(err)
	}
	return commandOutput{stdout.String(), stderr.String(), command.ProcessState.ExitCode()}
}

// wantSuccess fails the test unless the command succeeded and printed these texts, in this order.
func (o commandOutput) wantSuccess(t *testing.T, texts ...string) {
	t.Helper()
	if o.code != 0 {
		t.Fatalf("the command failed: %+v", o)
	}
	wantInOrder(t, o.stdout, texts...)
}

var progressLine = regexp.MustCompile(`(?m)^(Downloading .*\.\.\.|  \S+ so far)\n`)

// wantOneErrorLine fails the test unless the command failed, and but for its progress wrote one line with these texts.
func (o commandOutput) wantOneErrorLine(t *testing.T, texts ...string) {
	t.Helper()
	line, rest, _ := strings.Cut(progressLine.ReplaceAllString(o.stderr, ""), "\n")
	if o.code <= 0 || rest != "" || !strings.HasPrefix(line, "copilotd: ") {
		t.Fatalf("want a failure with one line, got %+v", o)
	}
	wantInOrder(t, line, texts...)
}

func wantInOrder(t *testing.T, output string, texts ...string) {
	t.Helper()
	rest := output
	for _, text := range texts {
		var found bool
		if _, rest, found = strings.Cut(rest, text); !found {
			t.Fatalf("want %q, in the order %q, in:\n%s", text, texts, output)
		}
	}
}

// tempFileWith writes an executable file into a directory of its own.
func tempFileWith(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	// A child forked while the file is open for writing would make it "text file busy".
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	if err := os.WriteFile(path, []byte(content), 0o700); err != nil {
		t.Fatal(err)
	}
	return path
}

// loggedAddress is where a daemon has said that it listens.
func loggedAddress(t *testing.T, d *harness.Daemon) string {
	t.Helper()
	match := regexp.MustCompile(`msg=listening address=(\S+)`).FindStringSubmatch(d.Log())
	if match == nil {
		t.Fatalf("the log has no address:\n%s", d.Log())
	}
	return match[1]
}
