package parity

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/copilotd/copilotd/tests/harness"
)

const pagePath = "../../docs/from-the-sdk.md"

// A line is a line of the page that is neither a heading nor the top of a table.
type line struct {
	heading, text string
	// cells is nil outside tables.
	cells []string
}

func readPage(t *testing.T) (lines []line) {
	heading := ""
	for text := range strings.Lines(string(harness.Try(os.ReadFile(pagePath)).Must(t))) {
		switch text = strings.TrimSpace(text); {
		case strings.HasPrefix(text, "#"):
			heading = strings.TrimLeft(text, "# ")
		case strings.HasPrefix(text, "|---"):
			lines = lines[:len(lines)-1]
		case strings.HasPrefix(text, "|"):
			lines = append(lines, line{heading, text, cells(text)})
		default:
			lines = append(lines, line{heading: heading, text: text})
		}
	}
	return lines
}

func cells(row string) []string {
	cells := strings.Split(row[1:len(row)-1], "|")
	for i := range cells {
		cells[i] = strings.TrimSpace(cells[i])
	}
	return cells
}

var codeSpan = regexp.MustCompile("`([^`]+)`")

func codeSpans(text string) (spans []string) {
	for _, match := range codeSpan.FindAllStringSubmatch(text, -1) {
		spans = append(spans, match[1])
	}
	return spans
}
