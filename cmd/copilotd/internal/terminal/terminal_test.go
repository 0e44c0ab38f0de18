package terminal_test

import (
	"strings"
	"testing"

	"github.com/copilotd/copilotd/cmd/copilotd/internal/terminal"
)

func TestTextIsMadeSafe(t *testing.T) {
	const text = "a\x1b[2J\r\n\tb\u009b\u202eé"
	for _, c := range []struct{ got, want string }{
		{terminal.Plain(text), "a[2J\n\tbé"},
		{terminal.Line(text + "\u2028c"), "a[2J bé c"},
		{terminal.Brief("éééé", 3), "ééé…"},
		{terminal.Brief("ééé", 3), "ééé"},
		{terminal.Exact(text), `"a\x1b[2J\r\n\tb\u009b\u202eé"`},
		{terminal.Exact(`rm  "é" \n`), `rm  "é" \n`},
		{terminal.Exact(`"a\n"`), `"\"a\\n\""`},
		{terminal.Exact("a "), `"a "`},
		{terminal.JSON("\"é \x7f\u009b\U000e0041\""), `"é \u007f\u009b\udb40\udc41"`},
	} {
		if c.got != c.want {
			t.Errorf("got %q, want %q", c.got, c.want)
		}
	}
}

func TestEachLineOfAQuotationHasAMargin(t *testing.T) {
	var out strings.Builder
	q := terminal.Quotation{Out: &out}
	for _, piece := range []string{"a", "b\n", "\x1b", "[1Ac\n\nd"} {
		q.Print(piece)
	}
	q.EndLine()
	q.EndLine()
	if want := "| ab\n| [1Ac\n| \n| d\n"; out.String() != want {
		t.Errorf("got %q, want %q", out.String(), want)
	}
}
