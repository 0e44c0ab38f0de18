package runtime

import (
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode"
)

const (
	tailSize = 64 << 10
	gistSize = 300
)

// tail is a writer that remembers the last tailSize bytes.
type tail struct {
	mu   sync.Mutex
	data []byte // up to twice tailSize, so that trimming is rare
}

func (t *tail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.data = append(t.data, lastBytes(p)...)
	if len(t.data) > 2*tailSize {
		t.data = append(t.data[:0], lastBytes(t.data)...)
	}
	return len(p), nil
}

func (t *tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return string(lastBytes(t.data))
}

func lastBytes(p []byte) []byte { return p[max(0, len(p)-tailSize):] }

var (
	terminalEscape = regexp.MustCompile(`\x1b\[[0-9;]*[A-Za-z]`)
	complaint      = regexp.MustCompile(`(?i)error|fatal|panic|cannot|not found`)
)

// gist reduces a program's output to one short line. It starts at the first
// complaint, since what follows one is usually a stack trace or boilerplate.
// Without a complaint it takes the last lines.
func gist(output string) string {
	const maxLines = 3
	var lines []string
	for line := range strings.Lines(terminalEscape.ReplaceAllString(output, "")) {
		words := strings.FieldsFunc(line, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) })
		if len(words) > 0 {
			lines = append(lines, strings.Join(words, " "))
		}
	}
	first := slices.IndexFunc(lines, complaint.MatchString)
	if first < 0 {
		first = max(0, len(lines)-maxLines)
	}
	text := strings.Join(lines[first:min(first+maxLines, len(lines))], "; ")
	if len(text) > gistSize {
		text = text[:gistSize] + "..."
	}
	return strings.ToValidUTF8(text, "")
}
