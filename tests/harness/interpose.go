package harness

import (
	"bufio"
	"fmt"
	"io"
	"maps"
	"net/textproto"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/copilotd/copilotd/bridge/runtime/runtimetest"
)

// The shim and the tap are the test binary, run under another name between the daemon and the real runtime. The daemon
// passes a runtime no variable of ours, so each is told everything by the links that lie beside it.

const realRuntime = "real-runtime"

// edit replaces a frame with any number of them.
type edit func(frame []byte) [][]byte

// prepare gets the directory of the links and the runtime's input, and says how to treat what passes each way.
type prepare func(dir string, runtime io.Writer) (inward, outward edit, err error)

// interpose returns the flags that make a daemon run the test binary under a name.
func interpose(tb testing.TB, name string, more map[string]string) []string {
	tb.Helper()
	dir, links := tb.TempDir(), map[string]string{name: Try(os.Executable()).Must(tb), realRuntime: runtimetest.Path(tb)}
	maps.Copy(links, more)
	for name, target := range links {
		if err := os.Symlink(target, filepath.Join(dir, name)); err != nil {
			tb.Fatal(err)
		}
	}
	return []string{"--runtime-path", filepath.Join(dir, name)}
}

// actAs never returns in a process that has the name.
func actAs(name string, edits prepare) {
	if filepath.Base(os.Args[0]) != name {
		return
	}
	if err := standBetween(filepath.Dir(os.Args[0]), edits); err != nil {
		fmt.Fprintln(os.Stderr, name+":", err)
		os.Exit(1)
	}
	os.Exit(0)
}

func standBetween(dir string, edits prepare) error {
	path, err := os.Readlink(filepath.Join(dir, realRuntime))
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
	inward, outward, err := edits(dir, in)
	if err != nil {
		return err
	}
	if err := runtime.Start(); err != nil {
		return err
	}
	go func() {
		relay(in, os.Stdin, inward)
		_ = in.Close()
	}()
	relay(os.Stdout, out, outward)
	return runtime.Wait()
}

// relay replaces each frame with those that edit returns, until either side closes.
func relay(to io.Writer, from io.Reader, edit edit) {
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
			if writeFrame(to, frame) != nil {
				return
			}
		}
	}
}

// writeFrame makes one write, which no other on the same file can split.
func writeFrame(to io.Writer, frame []byte) error {
	_, err := fmt.Fprintf(to, "Content-Length: %d\r\n\r\n%s", len(frame), frame)
	return err
}
