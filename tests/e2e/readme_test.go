package e2e_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/copilotd/copilotd/tests/harness"
)

const (
	repositoryRoot = "../.."
	// The README's addresses are the defaults. The test gives each a free port instead.
	readmeModelURL = "http://127.0.0.1:8089/v1"
	readmeAddress  = "127.0.0.1:50051"
)

// grpcurlDir holds the pinned grpcurl.
var grpcurlDir = sync.OnceValues(func() (string, error) {
	dir, err := filepath.Abs(filepath.Join(repositoryRoot, "bin"))
	if _, missing := os.Stat(filepath.Join(dir, "grpcurl")); err != nil || missing == nil {
		return dir, err
	}
	install := exec.Command("go", "-C", filepath.Join(repositoryRoot, "tools", "grpcurl"), "install", "tool")
	install.Env = append(os.Environ(), "GOBIN="+dir)
	if out, err := install.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build grpcurl: %w\n%s", err, out)
	}
	return dir, nil
})

// grpcurlSection is the part of the README that shows a turn with grpcurl.
type grpcurlSection string

// find returns each match of a pattern's first group, and wants at least one.
func (s grpcurlSection) find(t *testing.T, pattern string) (found []string) {
	t.Helper()
	for _, match := range regexp.MustCompile("(?m)"+pattern).FindAllStringSubmatch(string(s), -1) {
		found = append(found, match[1])
	}
	if found == nil {
		t.Fatalf("the README's section on grpcurl has nothing like %s", pattern)
	}
	return found
}

// runShell runs a command line as the README's reader would, and returns what it prints.
func runShell(t *testing.T, line string) string {
	t.Helper()
	command := exec.CommandContext(harness.Context(t), "sh", "-c", line)
	command.Dir, command.WaitDelay = repositoryRoot, harness.Patience
	command.Env = append(os.Environ(), "PATH="+harness.Try(grpcurlDir()).Must(t)+string(os.PathListSeparator)+os.Getenv("PATH"))
	out, err := command.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", line, err, out)
	}
	return string(out)
}

func TestReadmeTurnWithGrpcurl(t *testing.T) {
	t.Parallel()
	_, text, _ := strings.Cut(string(harness.Try(os.ReadFile(filepath.Join(repositoryRoot, "README.md"))).Must(t)), "grpcurl\n")
	text, _, _ = strings.Cut(text, "\n## ")
	section := grpcurlSection(text)

	url := startMockModelCommand(t, strings.Fields(section.find(t, `^bin/copilotd mock-model(.*)$`)[0])...)
	flags := strings.Fields(strings.Replace(section.find(t, `^bin/copilotd serve(.*)$`)[0], readmeModelURL, url, 1))
	d := harness.Start(t, nil, append(flags, "--listen", "127.0.0.1:0")...)
	address := loggedAddress(t, d)

	output := runShell(t, strings.Replace(section.find(t, `^(examples/grpcurl-turn\.sh.*)$`)[0], readmeAddress, address, 1))
	wantInOrder(t, output, "CALLBACK_KIND_PERMISSION", "CALLBACK_KIND_TOOL", `"deltaContent"`, "TURN_STATE_COMPLETED", `The tool returned \"sunny\"`)

	// The script types what the README tells its reader to.
	typed := regexp.MustCompile(`"callbackId": "[^"]+"`).ReplaceAllString(output, `"callbackId": "ID"`)
	wantSame(t, "the lines typed", grpcurlSection(typed).find(t, `^>> (.*)$`), section.find(t, `^(\{.*)$`))
	command := section.find(t, "`(grpcurl [^`]+)`")[0]
	wantInOrder(t, runShell(t, "echo '"+section.find(t, `^(\{"open".*)$`)[0]+"' | "+strings.Replace(command, readmeAddress, address, 1)), `"opened"`)

	wantInOrder(t, runShell(t, "grpcurl -plaintext "+address+" list"), "copilotd.v1.ClientService", "copilotd.v1.SessionService", "grpc.health.v1.Health")
	// Reflection resolves an error's details too.
	wantInOrder(t, runShell(t, `! grpcurl -plaintext -d '{"sessionId": "absent"}' `+address+" copilotd.v1.ClientService/GetSession"),
		"NotFound", `"reason": "ERROR_REASON_SESSION_NOT_FOUND"`)
}
