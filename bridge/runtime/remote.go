package runtime

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync"
)

// parseAddress turns each form of [PoolConfig.URL] into HOST:PORT. Its errors do
// not quote the text, which may hold a password.
func parseAddress(url string) (string, error) {
	address := url
	if scheme, rest, ok := strings.Cut(url, "://"); ok {
		if !strings.EqualFold(scheme, "http") && !strings.EqualFold(scheme, "tcp") {
			return "", errors.New("--runtime-url: a runtime speaks plain TCP, without TLS: give HOST:PORT, of a tunnel if need be")
		}
		address = strings.TrimSuffix(rest, "/")
	} else if !strings.Contains(url, ":") {
		address = ":" + url
	}
	host, port, err := net.SplitHostPort(address)
	number, badPort := strconv.ParseUint(port, 10, 16)
	if err != nil || badPort != nil || number == 0 || strings.ContainsAny(host, "/@?# ") {
		return "", errors.New("--runtime-url must be PORT, HOST:PORT, [IPV6]:PORT or http://HOST:PORT, with a port from 1 to 65535")
	}
	return net.JoinHostPort(cmp.Or(host, "localhost"), strconv.FormatUint(number, 10)), nil
}

// remote is the transport to a runtime that someone else runs. To the pool each
// connection is a process, since the runtime unloads a connection's sessions
// when it closes.
type remote struct{ address string }

func newRemote(config PoolConfig) (transport, error) {
	address, err := parseAddress(config.URL)
	return remote{address}, err
}

func (r remote) open(ctx context.Context) (link, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", r.address)
	if err != nil {
		return nil, &ending{what: "could not be reached", detail: err}
	}
	return &socket{Conn: conn, ended: make(chan struct{})}, nil
}

func (remote) close() error { return nil }

// connectError is the one line that the operator sees when the first connection
// to an existing runtime fails.
func connectError(url string, end *ending) error {
	advice := "check that a runtime listens there"
	switch {
	case isUnauthenticated(end.detail):
		advice = "give the runtime's connection token in " + TokenVariable + " or --runtime-token-file"
	case isProviderTaken(end.detail):
		advice = "with --client-files, --client-model-traffic or --extension-launch, restart it along with the daemon"
	}
	return fmt.Errorf("cannot use --runtime-url %s: %w%s; %s", url, end, end.particulars(), advice)
}

// socket is a link that has no hold on the runtime but the connection.
type socket struct {
	net.Conn
	endOnce sync.Once
	ended   chan struct{}
}

func (s *socket) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	if err != nil {
		s.Kill()
	}
	return n, err
}

func (*socket) PID() int   { return 0 }
func (*socket) RSS() int64 { return 0 }
func (s *socket) Stop()    { s.Kill() }

func (s *socket) Kill() {
	s.endOnce.Do(func() {
		_ = s.Close() // it may be closed already
		close(s.ended)
	})
}

func (s *socket) Wait() exit {
	<-s.ended
	return exit{how: "was disconnected"}
}
