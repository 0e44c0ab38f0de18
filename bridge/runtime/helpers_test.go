package runtime

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"
)

// patience only turns a hang into a readable failure.
const patience = time.Minute

// eventually polls for a condition that offers nothing to wait on.
func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

// wantLine checks that err is a single line with all the given parts.
func wantLine(t *testing.T, err error, parts ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("got no error, want one with %q", parts)
	}
	t.Log(err)
	if strings.ContainsAny(err.Error(), "\r\n") {
		t.Errorf("the error has several lines")
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			t.Errorf("the error lacks %q", part)
		}
	}
}

// guest is a seated session that records what it is told.
type guest struct {
	*Seat
	lost    chan error
	retired atomic.Int32
	onEvent func() // optional
	onLost  func() // optional

	mu     sync.Mutex
	events []string
}

func newGuest() *guest { return &guest{lost: make(chan error, 2)} }

func (g *guest) sit(t *testing.T, p *Pool, id string, isolated bool) *guest {
	t.Helper()
	var err error
	g.Seat, err = p.Acquire(t.Context(), id, g, isolated)
	must(t, err)
	return g
}

func seat(t *testing.T, p *Pool, id string) *guest {
	t.Helper()
	return newGuest().sit(t, p, id, false)
}

func (g *guest) Event(event []byte) {
	if g.onEvent != nil {
		g.onEvent()
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.events = append(g.events, string(event))
}

func (g *guest) Request(_ context.Context, method string, _ jsontext.Value) (any, error) {
	return g.sessionID + " handled " + method, nil
}

func (g *guest) Lost(cause error) {
	if g.onLost != nil {
		g.onLost()
	}
	g.lost <- cause
}

func (g *guest) Retire() { g.retired.Add(1) }

func (g *guest) heard() string {
	g.mu.Lock()
	defer g.mu.Unlock()
	return strings.Join(g.events, "\n")
}

func (g *guest) pid() int { return g.process.link.PID() }
