package statedir

import (
	"bytes"
	"io"
	"io/fs"
	"os"
	"path"
	"regexp"
	"syscall"

	"github.com/copilotd/copilotd/bridge/internal/event"
)

// forkNote is the message with which the runtime ends a fork's log. Names hold no double quote.
var forkNote = regexp.MustCompile(`^Forked from (?:"[^"]*" \(([\w-]+)\)|([\w-]+)\b)`)

// maxNote is far more than the line that holds it.
const maxNote = 4 << 10

// StrayForks lists the directories of a home that are not known, and hold a fork of a known session that has had no prompt
// of its own. Any other may belong to another program that uses the home.
func StrayForks(home string, known map[string]bool) (ids []string) {
	root, err := os.OpenRoot(home)
	if err != nil {
		return nil
	}
	defer root.Close()
	entries, _ := fs.ReadDir(root.FS(), "session-state")
	for _, entry := range entries {
		if id := entry.Name(); !known[id] && known[forkedFrom(tail(root, path.Join("session-state", id, LogName)))] {
			ids = append(ids, id)
		}
	}
	return ids
}

// tail does not wait on a pipe that has been put in a file's place.
func tail(root *os.Root, name string) []byte {
	file, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return nil
	}
	data, _ := io.ReadAll(io.NewSectionReader(file, max(0, info.Size()-maxNote), maxNote))
	return data
}

// forkedFrom returns the parent's id if no prompt follows the note.
func forkedFrom(log []byte) (parent string) {
	for line := range bytes.Lines(log) {
		e, _ := event.Parse(line, func(string) bool { return false })
		switch {
		case e == nil:
		case e.Type == "user.message":
			parent = ""
		case e.Type == "session.info":
			if match := forkNote.FindStringSubmatch(e.Facts().Message); match != nil {
				parent = match[1] + match[2]
			}
		}
	}
	return parent
}
