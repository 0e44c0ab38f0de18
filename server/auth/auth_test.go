package auth

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/metadata"

	"github.com/copilotd/copilotd/bridge/access"
	"github.com/copilotd/copilotd/bridge/fault"
)

// These tests cover what takes minutes or cannot be seen from outside. Those in tests/e2e cover the rest.

func directoryUntil(tb testing.TB, expires time.Time) *Directory {
	directory := NewDirectory()
	entry := Entry{Principal: access.Principal{Tenant: "t", Name: "n", Roles: access.AllRoles}, Credentials: []Credential{tokenOf("x")}, Expires: expires}
	if err := directory.Add(entry); err != nil {
		tb.Fatal(err)
	}
	return directory
}

func openCall(tb testing.TB, a *Authenticator) (context.Context, context.CancelCauseFunc) {
	ctx, end := context.WithCancelCause(metadata.NewIncomingContext(tb.Context(), metadata.MD{"authorization": {"Bearer x"}}))
	if _, err := a.Authenticate(ctx, end); err != nil {
		tb.Fatal(err)
	}
	return ctx, end
}

func TestACallEndsAtItsLatestExpiryExactly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := New(Config{Directory: directoryUntil(t, time.Now().Add(time.Minute))})
		ctx, _ := openCall(t, a)
		extended := time.Now().Add(time.Hour + 300*time.Millisecond)
		a.Reload(directoryUntil(t, extended))
		<-ctx.Done()
		if !time.Now().Equal(extended) || !fault.Unauthenticated.Is(context.Cause(ctx)) {
			t.Errorf("the call ended at %v with %v, want at %v", time.Now(), context.Cause(ctx), extended)
		}
	})
}

func TestEndedCallsAreForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := New(Config{Directory: directoryUntil(t, time.Time{})})
		wantRecorded := func(n int) {
			time.Sleep(sweepInterval)
			synctest.Wait()
			if len(a.calls) != n || a.due.IsZero() != (n == 0) {
				t.Fatalf("%d calls are recorded, with a sweep at %v, want %d", len(a.calls), a.due, n)
			}
		}
		_, endStream := openCall(t, a)
		for range 1000 {
			_, end := openCall(t, a)
			end(nil)
		}
		wantRecorded(1)
		endStream(nil)
		wantRecorded(0)
	})
}

func TestStaleKeysAreReplacedUnlessTheIssuerIsDown(t *testing.T) {
	var down atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if down.Load() {
			w.WriteHeader(http.StatusBadGateway)
		}
		fmt.Fprintf(w, `{"issuer":"http://%s"}`, r.Host)
	}))
	defer server.Close()
	i := newIssuer(server.URL)
	afterAgeing := func() *keys {
		if current := i.keys.Load(); current != nil {
			current.stale = time.Now()
		}
		if _, err := i.currentKeys(t.Context()); err != nil {
			t.Fatal(err)
		}
		return i.keys.Load()
	}
	first := afterAgeing()
	down.Store(true)
	if kept := afterAgeing(); kept.KeySet != first.KeySet || !kept.stale.After(time.Now()) {
		t.Error("the keys were not kept while the issuer was down")
	}
	down.Store(false)
	if afterAgeing().KeySet == first.KeySet {
		t.Error("stale keys were kept")
	}
}

func TestEachAddressOfThisHostCountsAsLocal(t *testing.T) {
	own, err := net.InterfaceAddrs()
	if err != nil || len(own) == 0 {
		t.Fatal(own, err)
	}
	peers := map[string]bool{"192.0.2.77/32": false, "spiffe://example.com/proxy": false, "unix": false}
	for _, addr := range own {
		peers[addr.(*net.IPNet).IP.String()] = true
	}
	for peer, want := range peers {
		var proxy Proxy
		if err := proxy.Trust(peer); err != nil {
			t.Fatal(err)
		}
		if got, err := proxy.TrustsThisHost(); got != want || err != nil {
			t.Errorf("%s: got %v and %v, want %v", peer, got, err, want)
		}
	}
}

func BenchmarkAuthenticateToken(b *testing.B) {
	a := New(Config{Directory: directoryUntil(b, time.Time{})})
	ctx, end := openCall(b, a)
	end(nil)
	for b.Loop() {
		if _, err := a.Authenticate(ctx, end); err != nil {
			b.Fatal(err)
		}
	}
}
