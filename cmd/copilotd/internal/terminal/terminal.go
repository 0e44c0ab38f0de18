// Package terminal makes text from a model, a tool or a caller safe to print. It imports only the standard library.
package terminal

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
)

// Plain keeps lines and tabs. Without its control characters an escape sequence is only letters, even one that arrives in
// pieces.
func Plain(text string) string {
	return strings.Map(func(r rune) rune {
		if r != '\n' && r != '\t' && (unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r)) {
			return -1
		}
		return r
	}, text)
}

// Line is Plain for a table's cell: each run of white space becomes one space.
func Line(text string) string { return strings.Join(strings.Fields(Plain(text)), " ") }

// Brief is the start of a Line.
func Brief(text string, length int) string {
	line := Line(text)
	if start := fmt.Sprintf("%.*s", length, line); start != line {
		return start + "…"
	}
	return line
}

// Exact is one line that loses nothing, for text on which someone decides. Text that could be misread is quoted as in Go.
func Exact(text string) string {
	if text == "" || text[0] == '"' || text != strings.TrimSpace(text) || strings.ContainsFunc(text, hidden) {
		return strconv.Quote(text)
	}
	return text
}

// Legible reports whether text has nothing unprintable but line breaks and tabs.
func Legible(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && r != '\t' && hidden(r) })
}

// JSON escapes the unprintable characters that JSON allows in a string. The value of compact JSON stays the same.
func JSON(compact string) string {
	var safe strings.Builder
	for _, r := range compact {
		if !hidden(r) {
			safe.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&safe, `\u%04x`, unit)
		}
	}
	return safe.String()
}

func hidden(r rune) bool { return !unicode.IsPrint(r) }

// Margin begins each line of quoted text, and none of the program's own.
const Margin = "| "

// Quotation prints Plain text as it arrives, behind a Margin.
type Quotation struct {
	Out     io.Writer
	midLine bool
}

// Print adds text.
func (q *Quotation) Print(text string) {
	for line := range strings.Lines(Plain(text)) {
		if !q.midLine {
			line = Margin + line
		}
		fmt.Fprint(q.Out, line)
		q.midLine = !strings.HasSuffix(line, "\n")
	}
}

// EndLine makes way for other output.
func (q *Quotation) EndLine() {
	if q.midLine {
		q.Print("\n")
	}
}
