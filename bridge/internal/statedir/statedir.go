// Package statedir is the daemon's hand in the files that the runtime keeps for a session. It is used only while no
// runtime has the session loaded. It may import event.
package statedir

import (
	"bytes"
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/copilotd/copilotd/bridge/internal/event"
)

// Dir is one session's directory.
type Dir string

// Of returns the directory of a session in a runtime's home.
func Of(home, sessionID string) Dir { return Dir(filepath.Join(home, "session-state", sessionID)) }

// LogName is the file that holds a session's history.
const LogName = "events.jsonl"

func (d Dir) log() string { return filepath.Join(string(d), LogName) }

// HasLog reports whether the runtime holds a history under this id. Creating the session would append to it.
func (d Dir) HasLog() bool {
	_, err := os.Stat(d.log())
	return err == nil
}

// Remove erases the directory, and the lock file that the runtime keeps for it elsewhere.
func (d Dir) Remove() error {
	parent, id := filepath.Split(string(d))
	return errors.Join(os.RemoveAll(string(d)), os.RemoveAll(filepath.Join(parent, ".session-operation-locks", id+".lock")))
}

// Mend drops from the log each answer that the runtime recorded but did not get to act on, which makes its request
// pending again so that the stored answer can be given once more.
//
// Left in place, a tool's answer with no result hangs the session for good, and an approval with no tool request makes
// the runtime tell the model that a tool which never started may have run.
func (d Dir) Mend() error {
	log, err := os.ReadFile(d.log())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if mended, changed := Mended(log); changed {
		return replace(d.log(), mended)
	}
	return nil
}

// Mended is Mend for the content of a log that is kept elsewhere.
func Mended(log []byte) (mended []byte, changed bool) {
	all := bytes.SplitAfter(log, []byte("\n"))
	lines := untilDetach(all)
	dangling := danglingAnswers(lines)
	if len(dangling) == 0 && len(lines) == len(all) {
		return log, false
	}
	for _, i := range dangling {
		lines[i] = nil
	}
	return bytes.Join(lines, nil), true
}

// untilDetach drops what follows the session's last detach. A model's reply that arrives during one is still acted on,
// and with no client left each of its tool calls fails.
func untilDetach(lines [][]byte) [][]byte {
	worked := false
	for i, line := range slices.Backward(lines) {
		e, _ := event.Parse(line, func(string) bool { return false })
		switch {
		case e == nil:
		case e.Type == "session.shutdown" && worked:
			return lines[:i+1]
		case e.Type == "session.shutdown", e.Type == "session.resume", e.Type == "session.start":
			return lines
		default:
			worked = true
		}
	}
	return lines
}

// danglingAnswers reads backwards through the last stretch of work. An answer counts only if its request is in that
// stretch too: what an abort or a later prompt has left behind is closed.
func danglingAnswers(lines [][]byte) (dangling []int) {
	answers := map[string]int{}  // lines, by request id
	movedOn := map[string]bool{} // tool calls that have a later request or a result
	for i, line := range slices.Backward(lines) {
		e, err := event.Parse(line, irrelevant)
		if e == nil || err != nil || e.AgentID != "" {
			continue
		}
		facts := e.Facts()
		call := cmp.Or(facts.ToolCallID, facts.PermissionRequest.ToolCallID)
		switch e.Type {
		case "user.message", "abort":
			return dangling
		case "permission.completed", "external_tool.completed":
			answers[facts.RequestID] = i
			continue
		case "permission.requested", "external_tool.requested":
			if answer, ok := answers[facts.RequestID]; ok && call != "" && !movedOn[call] {
				dangling = append(dangling, answer)
			}
		}
		movedOn[call] = true
	}
	return dangling
}

func irrelevant(eventType string) bool {
	switch eventType {
	case "user.message", "abort", "tool.execution_complete", "permission.requested", "permission.completed",
		"external_tool.requested", "external_tool.completed":
		return false
	}
	return true
}

// replace swaps a file's content in one step.
func replace(path string, content []byte) error {
	temp, err := os.OpenFile(path+".mended", os.O_CREATE|os.O_WRONLY|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = temp.Write(content)
	if err = errors.Join(err, temp.Sync(), temp.Close()); err != nil {
		return errors.Join(err, os.Remove(temp.Name()))
	}
	return os.Rename(temp.Name(), path)
}
