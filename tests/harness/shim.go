package harness

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"net/textproto"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"

	"github.com/copilotd/copilotd/bridge/runtime/runtimetest"
)

// The shim is the test binary, run under another name between the daemon and the real runtime. It plays a later release
// of the runtime, and one that can be made to refuse a session.
const (
	// FutureEvent and FutureEphemeralEvent are types that the contract lacks. They follow each user.message.
	FutureEvent          = "future.stored"
	FutureEphemeralEvent = "future.passing"
	// FutureData is the data of both.
	FutureData = `{"id":9007199254740993,"list":[],"nothing":null}`
	// FutureField is a member that the contract lacks. The data of each assistant.message has it.
	FutureField = `"futureField":{"id":9007199254740993}`
	// RefusedModel names a model whose sessions the runtime refuses to create.
	RefusedModel = "refused-by-the-runtime"

	shimName   = "runtime-shim"
	shimTarget = "real-runtime"
)

// ShimFlags make a daemon run the real runtime behind the shim.
func ShimFlags(tb testing.TB) []string {
	tb.Helper()
	dir := tb.TempDir()
	for name, target := range map[string]string{shimName: Try(os.Executable()).Must(tb), shimTarget: runtimetest.Path(tb)} {
		if err := os.Symlink(target, filepath.Join(dir, name)); err != nil {
			tb.Fatal(err)
		}
	}
	return []string{"--runtime-path", filepath.Join(dir, shimName)}
}

// The daemon passes a runtime no variable of ours, so the shim is told everything by where it lies.
func init() {
	if filepath.Base(os.Args[0]) != shimName {
		return
	}
	if err := runShim(filepath.Dir(os.Args[0])); err != nil {
		fmt.Fprintln(os.Stderr, "shim:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

func runShim(dir string) error {
	path, err := os.Readlink(filepath.Join(dir, shimTarget))
	if err != nil {
		return err
	}
	runtime := exec.Command(path, os.Args[1:]...)
	runtime.Stderr = os.Stderr
	in, err := runtime.StdinPipe()
	if err != nil {
		return err
	}
	out, err := runtime.StdoutPipe()
	if err != nil {
		return err
	}
	if err := runtime.Start(); err != nil {
		return err
	}
	go func() {
		relay(in, os.Stdin, spoilCreate)
		_ = in.Close()
	}()
	relay(os.Stdout, out, addFuture)
	return runtime.Wait()
}

// relay replaces each frame with those that edit returns, until either side closes.
func relay(to io.Writer, from io.Reader, edit func(frame []byte) [][]byte) {
	reader := textproto.NewReader(bufio.NewReader(from))
	for {
		header, err := reader.ReadMIMEHeader()
		if err != nil {
			return
		}
		length, _ := strconv.Atoi(header.Get("Content-Length"))
		frame := make([]byte, length)
		if _, err := io.ReadFull(reader.R, frame); err != nil {
			return
		}
		for _, frame := range edit(frame) {
			if _, err := fmt.Fprintf(to, "Content-Length: %d\r\n\r\n%s", len(frame), frame); err != nil {
				return
			}
		}
	}
}

// spoilCreate adds a working directory that does not exist, so that the refusal is the runtime's own.
func spoilCreate(frame []byte) [][]byte {
	model := `"model":"` + RefusedModel + `"`
	return [][]byte{bytes.Replace(frame, []byte(model), []byte(model+`,"workingDirectory":"/no/such/directory"`), 1)}
}

var frameSession = regexp.MustCompile(`"sessionId":"[^"]+"`)

func addFuture(frame []byte) [][]byte {
	switch {
	case bytes.Contains(frame, []byte(`"type":"assistant.message"`)):
		return [][]byte{bytes.Replace(frame, []byte(`"data":{`), []byte(`"data":{`+FutureField+`,`), 1)}
	case bytes.Contains(frame, []byte(`"type":"user.message"`)) && bytes.Contains(frame, []byte(`"method":"session.event"`)):
		session := frameSession.Find(frame)
		return [][]byte{frame, futureFrame(session, FutureEvent, false), futureFrame(session, FutureEphemeralEvent, true)}
	default:
		return [][]byte{frame}
	}
}

func futureFrame(session []byte, eventType string, ephemeral bool) []byte {
	return fmt.Appendf(nil, `{"jsonrpc":"2.0","method":"session.event","params":{%s,"event":`+
		`{"type":%q,"id":%q,"timestamp":"2030-01-01T00:00:00Z","parentId":null,"ephemeral":%t,"futureEnvelope":1,"data":%s}}}`,
		session, eventType, rand.Text(), ephemeral, FutureData)
}
