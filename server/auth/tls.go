package auth

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"log/slog"
	"net"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/credentials"
)

// TLS is a server's certificate and its clients' authorities, as their files last held them whole.
type TLS struct {
	files   TLSFiles
	current atomic.Pointer[material]
}

// LoadTLS reads the files for the first time.
func LoadTLS(files TLSFiles) (*TLS, error) {
	loaded, err := files.read().parse()
	if err != nil {
		return nil, err
	}
	t := &TLS{files: files}
	t.current.Store(loaded)
	return t, nil
}

const pollInterval = 500 * time.Millisecond

// Watch takes up changes to the files until ctx ends, and calls changed after each. It compares contents, which works
// however they were replaced, and waits until two looks agree, so that a writer can finish.
func (t *TLS) Watch(ctx context.Context, log *slog.Logger, changed func()) {
	poll := time.NewTicker(pollInterval)
	defer poll.Stop()
	tried := t.current.Load().source
	for previous := tried; ; {
		select {
		case <-ctx.Done():
			return
		case <-poll.C:
		}
		seen := t.files.read()
		if seen == previous && seen != tried {
			tried = seen
			if loaded, err := seen.parse(); err != nil {
				log.Warn("the TLS files have changed but cannot be used, so the old ones stay", "error", err)
			} else {
				t.current.Store(loaded)
				changed()
				log.Info("reloaded the TLS files", "expires", loaded.config.Certificates[0].Leaf.NotAfter)
			}
		}
		previous = seen
	}
}

// Credentials secure each new connection with the files' current content.
func (t *TLS) Credentials() credentials.TransportCredentials {
	return expiring{credentials.NewTLS(&tls.Config{
		GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return t.current.Load().config, nil },
	})}
}

// trustsUntil reports whether any of a certificate's chains still ends at an authority, and when the last of those expires.
func (t *TLS) trustsUntil(chains [][]*x509.Certificate) (until time.Time, trusted bool) {
	authorities := t.current.Load().authorities
	for _, chain := range chains {
		if authorities[string(chain[len(chain)-1].RawSubjectPublicKeyInfo)] && expiryOf(chain).After(until) {
			until, trusted = expiryOf(chain), true
		}
	}
	return until, trusted
}

func expiryOf(chain []*x509.Certificate) (expires time.Time) {
	for _, certificate := range chain {
		expires = earliest(expires, certificate.NotAfter)
	}
	return expires
}

// certificateOf returns the proof of a connection's verified certificate, or nil.
func certificateOf(info credentials.AuthInfo) *proof {
	secured, _ := info.(credentials.TLSInfo)
	chains := secured.State.VerifiedChains
	if len(chains) == 0 {
		return nil
	}
	leaf := chains[0][0]
	var uris []string
	if !leaf.IsCA { // SPIFFE lets only a leaf stand for a workload.
		for _, uri := range leaf.URIs {
			uris = append(uris, uri.String())
		}
	}
	return &proof{credentials: namesOf(uris, leaf.DNSNames), chains: chains}
}

// expiring closes a connection whose client certificate has expired. A client would otherwise keep it, have every call
// refused, and never show the certificate that it has renewed meanwhile.
type expiring struct {
	credentials.TransportCredentials
}

// closingGrace lets the connection's streams end with their own status first.
const closingGrace = 2 * time.Second

func (e expiring) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	conn, info, err := e.TransportCredentials.ServerHandshake(raw)
	own := certificateOf(info)
	if err != nil || own == nil {
		return conn, info, err
	}
	timer := time.AfterFunc(time.Until(expiryOf(own.chains[0]).Add(closingGrace)), func() { _ = conn.Close() })
	return timedConn{conn, timer}, info, nil
}

func (e expiring) Clone() credentials.TransportCredentials {
	return expiring{e.TransportCredentials.Clone()}
}

type timedConn struct {
	net.Conn
	timer *time.Timer
}

func (c timedConn) Close() error {
	c.timer.Stop()
	return c.Conn.Close()
}
