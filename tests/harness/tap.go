package harness

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

const (
	tapName   = "runtime-tap"
	tapSocket = "test-socket"
	// The id of a tap's request says where it goes, and brings its response back.
	tapID     = "tap-"
	toRuntime = tapID + "runtime-"
	toDaemon  = tapID + "daemon-"
)

// Tap is a shim that lets a test speak on the connection between a daemon and its latest real runtime, for what only calls
// that the daemon does not serve can bring about.
type Tap struct {
	// Flags make a daemon use it.
	Flags []string

	latest  atomic.Pointer[net.Conn]
	waiting sync.Map
}

// NewTap listens for the shim until the test ends.
func NewTap(tb testing.TB) *Tap {
	tb.Helper()
	socket := socketPath(tb)
	listener := Try(net.Listen("unix", socket)).Must(tb)
	tb.Cleanup(func() { _ = listener.Close() })
	t := &Tap{Flags: interpose(tb, tapName, map[string]string{tapSocket: socket})}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			t.latest.Store(&conn)
			_, _ = conn.Write([]byte{0}) // The shim fails without it.
			go t.read(conn)
		}
	}()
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
	conn := t.latest.Load()
	if conn == nil {
		return "", errors.New("no runtime has started")
	}
	id, done := to+rand.Text(), make(chan string, 1)
	t.waiting.Store(id, done)
	if err := writeFrame(*conn, fmt.Appendf(nil, `{"jsonrpc":"2.0","id":%q,"method":%q,"params":%s}`, id, method, params)); err != nil {
		return "", err
	}
	select {
	case response := <-done:
		return response, nil
	case <-time.After(Patience):
		return "", fmt.Errorf("%s got no response", method)
	}
}

func init() {
	actAs(tapName, func(dir string, runtime io.Writer) (inward, outward edit, err error) {
		socket, _ := os.Readlink(filepath.Join(dir, tapSocket)) // Dial reports a missing link.
		test, err := net.Dial("unix", socket)
		if err != nil {
			return nil, nil, err
		}
		// The runtime starts only once the test has this connection as its latest.
		if _, err := test.Read(make([]byte, 1)); err != nil {
			return nil, nil, err
		}
		go relay(os.Stdout, test, divert(toRuntime, runtime))
		return divert(tapID, test), divert(tapID, test), nil
	})
}

// divert sends the frames whose id has a prefix elsewhere.
func divert(prefix string, to io.Writer) edit {
	return func(frame []byte) [][]byte {
		if !bytes.Contains(frame, []byte(`"id":"`+prefix)) {
			return [][]byte{frame}
		}
		_ = writeFrame(to, frame) // A failure shows as a missing response.
		return nil
	}
}
