package harness

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const (
	lackingName = "runtime-lacking"
	// lackedMethods is a link whose target is only text.
	lackedMethods = "lacked-methods"
)

// WithoutMethods returns the flags for a runtime that lacks some methods. They reach the real one under other names, so
// that the refusal is its own.
func WithoutMethods(tb testing.TB, methods ...string) []string {
	tb.Helper()
	return interpose(tb, lackingName, map[string]string{lackedMethods: strings.Join(methods, " ")})
}

func init() { actAs(lackingName, renameMethods) }

func renameMethods(dir string, _ io.Writer) (inward, outward edit, err error) {
	methods, err := os.Readlink(filepath.Join(dir, lackedMethods))
	inward = func(frame []byte) [][]byte {
		for method := range strings.FieldsSeq(methods) {
			frame = bytes.Replace(frame, []byte(`"method":"`+method+`"`), []byte(`"method":"`+method+`Gone"`), 1)
		}
		return [][]byte{frame}
	}
	return inward, func(frame []byte) [][]byte { return [][]byte{frame} }, err
}
