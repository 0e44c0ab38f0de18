package e2e_test

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	runtimev1 "github.com/copilotd/copilotd/gen/copilotd/runtime/v1"
	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
	"github.com/copilotd/copilotd/mockmodel"
	"github.com/copilotd/copilotd/tests/harness"
)

func TestSecretKeyIsMadeOnceAndGuardsTheStore(t *testing.T) {
	t.Parallel()
	const apiKey = "sk-of-one-session"
	model := harness.StartModel(t, mockmodel.Default())
	d := harness.Start(t, nil, "--host-access", "--runtime-env", "HOME="+t.TempDir())
	d.Create("s", &v1.SessionConfig{
		Model: "mock", Provider: &runtimev1.ProviderConfig{BaseUrl: model.URL, ApiKey: new(apiKey)}, AvailableTools: &v1.StringList{},
	})
	d.Stop()

	made := filepath.Join(d.DataDir, "secret.key")
	key := harness.Try(os.ReadFile(made)).Must(t)
	if mode := harness.Try(os.Stat(made)).Must(t).Mode(); mode != 0o600 || !regexp.MustCompile(`^[0-9a-f]{64}\n$`).Match(key) {
		t.Errorf("the key file has mode %v and %d bytes", mode, len(key))
	}
	stored := harness.Try(os.ReadFile(filepath.Join(d.DataDir, "copilotd.db"))).Must(t)
	if !bytes.Contains(stored, []byte("mock")) || bytes.Contains(stored, []byte(apiKey)) {
		t.Error("the store lacks the session, or has its secret in the clear")
	}

	moved := filepath.Join(t.TempDir(), "key")
	if err := os.Rename(made, moved); err != nil {
		t.Fatal(err)
	}
	wantRefusedStart(t, nil, []string{"--data-dir", d.DataDir}, "secret.key is missing", "--secret-key-file")
	wantRefusedStart(t, nil, []string{"--data-dir", d.DataDir, "--secret-key-file", writeOption(t, strings.Repeat("ab", 32))},
		"is not the key of this data directory")

	d.Flags = append(d.Flags, "--secret-key-file", moved)
	d.Start()
	d.Ask("s", "hello")
	if got := model.Requests()[0].Header.Get("Authorization"); got != "Bearer "+apiKey {
		t.Errorf("after the restart the model was called with %q", got)
	}
}

func TestUnusableSecretKeyFile(t *testing.T) {
	t.Parallel()
	wantRefusedStart(t, nil, []string{"--secret-key-file", filepath.Join(t.TempDir(), "absent")}, "--secret-key-file", "no such file")
	for _, content := range []string{"", "abcd", strings.Repeat("xy", 32), strings.Repeat("ab", 33), strings.Repeat("00", 32)} {
		wantRefusedStart(t, nil, []string{"--secret-key-file", writeOption(t, content)}, "32 random bytes as hex")
	}
}
