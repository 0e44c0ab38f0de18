package harness

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/copilotd/copilotd/bridge/runtime/runtimetest"
)

const (
	tapName   = "runtime-tap"
	tapSocket = "test-socket"
	// The id of a tap's request says where it goes, and brings its response back.
	tapID     = "tap-"
	toRuntime = tapID + "runtime-"
	toDaemon  = tapID + "daemon-"
)

// Tap is a shim that lets a test speak on the connection between a daemon and its one real runtime, for what only calls
// that the daemon does not serve can bring about.
type Tap struct {
	// Flags make a daemon use it.
	Flags []string

	conn    func() (net.Conn, error)
	waiting sync.Map
}

// NewTap listens for the shim until the test ends.
func NewTap(tb testing.TB) *Tap {
	tb.Helper()
	dir, socket := tb.TempDir(), socketPath(tb)
	listener := Try(net.Listen("unix", socket)).Must(tb)
	tb.Cleanup(func() { _ = listener.Close() })
	for name, target := range map[string]string{tapName: Try(os.Executable()).Must(tb), shimTarget: runtimetest.Path(tb), tapSocket: socket} {
		if err := os.Symlink(target, filepath.Join(dir, name)); err != nil {
			tb.Fatal(err)
		}
	}
	t := &Tap{Flags: []string{"--runtime-path", filepath.Join(dir, tapName)}}
	t.conn = sync.OnceValues(func() (net.Conn, error) {
		conn, err := listener.Accept()
		if err == nil {
			go t.read(conn)
		}
		return conn, err
	})
	return t
}

func (t *Tap) read(conn net.Conn) {
	defer conn.Close()
	relay(io.Discard, conn, func(frame []byte) [][]byte {
		var response struct {
			ID     string         `json:"id"`
			Result jsontext.Value `json:"result,omitzero"`
			Error  jsontext.Value `json:"error,omitzero"`
		}
		_ = json.Unmarshal(frame, &response) // One that cannot be read has nobody waiting.
		if done, ok := t.waiting.LoadAndDelete(response.ID); ok {
			done.(chan string) <- string(response.Result) + string(response.Error)
		}
		return nil
	})
}

// Call makes a request of the runtime as the daemon would, and returns the JSON of its result or its error. Any goroutine
// may call it, once a session is loaded.
func (t *Tap) Call(method, params string) (string, error) {
	return t.request(toRuntime, method, params)
}

// Inject is like Call, but makes a request of the daemon as the runtime would.
func (t *Tap) Inject(method, params string) (string, error) {
	return t.request(toDaemon, method, params)
}

func (t *Tap) request(to, method, params string) (string, error) {
	conn, err := t.conn()
	if err != nil {
		return "", err
	}
	id, done := to+rand.Text(), make(chan string, 1)
	t.waiting.Store(id, done)
	writeFrame(conn, fmt.Appendf(nil, `{"jsonrpc":"2.0","id":%q,"method":%q,"params":%s}`, id, method, params))
	select {
	case response := <-done:
		return response, nil
	case <-time.After(Patience):
		return "", fmt.Errorf("%s got no response", method)
	}
}

// writeFrame makes one write, which no other on the same file can split. A failure shows as a missing response.
func writeFrame(to io.Writer, frame []byte) {
	_, _ = fmt.Fprintf(to, "Content-Length: %d\r\n\r\n%s", len(frame), frame)
}

func init() {
	if filepath.Base(os.Args[0]) != tapName {
		return
	}
	if err := runTap(filepath.Dir(os.Args[0])); err != nil {
		fmt.Fprintln(os.Stderr, "tap:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

func runTap(dir string) error {
	socket, _ := os.Readlink(filepath.Join(dir, tapSocket)) // Dial and Start report a missing link.
	path, _ := os.Readlink(filepath.Join(dir, shimTarget))
	test, err := net.Dial("unix", socket)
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
	go relay(os.Stdout, test, divert(toRuntime, in))
	go func() {
		relay(in, os.Stdin, func(frame []byte) [][]byte { return divert(tapID, test)(offerClientTasks(frame)) })
		_ = in.Close()
	}()
	relay(os.Stdout, out, divert(tapID, test))
	return runtime.Wait()
}

// divert sends the frames whose id has a prefix elsewhere.
func divert(prefix string, to io.Writer) func([]byte) [][]byte {
	return func(frame []byte) [][]byte {
		if !bytes.Contains(frame, []byte(`"id":"`+prefix)) {
			return [][]byte{frame}
		}
		writeFrame(to, frame)
		return nil
	}
}

// offerClientTasks adds to the handshake what the runtime needs before it lets a client register a task.
func offerClientTasks(frame []byte) []byte {
	var request map[string]any
	if !bytes.Contains(frame, []byte(`"method":"connect"`)) || json.Unmarshal(frame, &request) != nil {
		return frame
	}
	if params, ok := request["params"].(map[string]any); ok {
		params["supportedTaskKinds"] = []string{"agent", "client", "shell"}
	}
	frame, _ = json.Marshal(request) // It was JSON a moment ago.
	return frame
}
