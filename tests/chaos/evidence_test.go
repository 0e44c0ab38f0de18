package chaos_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"

	"github.com/copilotd/copilotd/tests/harness"
)

// keepEvidence writes a session's journal, the runtime's log of it and the daemon's log among the test's artifacts.
func (r *run) keepEvidence(session string) {
	r.keep("daemon.log", []byte(r.daemon.Log()))
	if session == "" {
		return
	}
	logs, _ := filepath.Glob(filepath.Join(r.daemon.DataDir, "tenants", "*", "session-state", session, "events.jsonl"))
	for _, log := range logs {
		r.keep(session+".events.jsonl", harness.Try(os.ReadFile(log)).Must(r.t))
	}
	var journal bytes.Buffer
	for _, entry := range r.daemon.Entries(session, nil) {
		fmt.Fprintln(&journal, entry)
	}
	r.keep(session+".journal", journal.Bytes())
}

func (r *run) keep(name string, content []byte) {
	if err := os.WriteFile(filepath.Join(r.t.ArtifactDir(), name), content, 0o600); err != nil {
		r.t.Error(err)
	}
}
