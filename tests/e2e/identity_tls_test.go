package e2e_test

import (
	"crypto/tls"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/copilotd/copilotd/tests/harness"
)

const (
	annID     = "spiffe://example.com/ns/a/sa/ann"
	bobID     = "spiffe://example.com/ns/b/sa/bob"
	bobDNS    = "bob.b.serviceaccount.identity.linkerd.cluster.local"
	unknownID = "spiffe://example.com/ns/a/sa/unknown"
)

var namedTenants = twoTenants(
	"{name: ann, roles: [observer], spiffe_id: '"+annID+"'}",
	"{name: bob, roles: [observer], spiffe_id: '"+bobID+"', dns_name: "+bobDNS+"}")

func wantNoConnection(t *testing.T, caller *harness.Daemon) {
	t.Helper()
	if err := pingAs(t, caller); status.Code(err) != codes.Unavailable {
		t.Errorf("got %v, want the handshake to fail", err)
	}
}

func TestAClientCertificateIsThePrincipalThatItNames(t *testing.T) {
	t.Parallel()
	ca := newAuthority(t)
	d := harness.StartConfig(t, harness.StartModel(t, obey), namedTenants, newSecretVolume(t, ca).flags()...)
	holder := func(names ...string) *harness.Daemon { return d.With(ca.showing(ca.Issue(time.Hour, names...))) }
	markTenants(d.With(ca.showingNothing()))

	wantSame(t, "the tenant by a SPIFFE id", tenantSeenBy(t, holder(annID, "unknown.test")), "a")
	wantSame(t, "the tenant by a DNS name", tenantSeenBy(t, holder(bobDNS)), "b")
	wantSame(t, "the tenant by both", tenantSeenBy(t, holder(bobID, bobDNS)), "b")
	wantSame(t, "the tenant by a token, beside a certificate", tenantSeenBy(t, holder(annID).As("b")), "b")
	for _, refused := range []*harness.Daemon{
		holder(unknownID), holder(annID + "/more"), holder(annID, unknownID), holder(annID, bobDNS), holder(annID).As("wrong"),
	} {
		wantNoIdentity(t, pingAs(t, refused), notAccepted)
	}
	wantNoIdentity(t, pingAs(t, d.With(ca.showingNothing())), noCredential)
	wantNoIdentity(t, pingAs(t, d.With(ca.showingNothing(), harness.Header(xfcc, "URI="+annID))), noCredential)
	wantNoConnection(t, d.As("a"))
	wantNoConnection(t, d.With(ca.showing(newAuthority(t).Issue(time.Hour, annID))))
	wantNoConnection(t, d.With(ca.showing(ca.Issue(-time.Minute, annID))))

	var current atomic.Pointer[tls.Certificate]
	renewing := wantExpiryInAStream(t, func(life time.Duration) *harness.Daemon {
		current.Store(ca.Issue(life, annID))
		return d.With(ca.dialing(current.Load))
	})
	current.Store(ca.Issue(time.Hour, annID))
	harness.Eventually(t, "the client to connect again, with its new certificate", func() bool { return pingAs(t, renewing) == nil })
}

func TestTLSFilesAreReloadedOnceTheyAreWhole(t *testing.T) {
	t.Parallel()
	old, next := newAuthority(t), newAuthority(t)
	volume := newSecretVolume(t, old)
	d := harness.StartConfig(t, nil, namedTenants, volume.flags()...)
	established := d.With(old.showing(old.Issue(time.Hour, annID)))
	watch := watchLifecycle(t, established)

	server := next.Issue(time.Hour, "copilotd.test")
	cert, key, both := harness.CertificatePEM(server), next.KeyPEM(server), harness.CertificatePEM(next.Own, old.Own)
	for _, files := range [][3]string{
		{cert, old.KeyPEM(old.Own), both},
		{cert, key[:len(key)/2], both},
		{cert, key, both[:len(both)-100]},
	} {
		awaitLog(t, d, "the old ones stay", func() { volume.swap(files[0], files[1], files[2]) })
		harness.Try(0, pingAs(t, d.With(old.showing(old.Issue(time.Hour, annID))))).Must(t)
	}

	awaitLog(t, d, "reloaded the TLS files", func() { volume.swap(cert, key, both) })
	harness.Try(0, pingAs(t, established)).Must(t)
	renewed := d.With(next.showing(next.Issue(time.Hour, annID)))
	harness.Try(0, pingAs(t, renewed)).Must(t)
	wantNoConnection(t, d.With(old.showingNothing()).As("a"))

	var current atomic.Pointer[tls.Certificate]
	current.Store(old.Issue(time.Hour, annID))
	moving := d.With(next.dialing(current.Load))
	harness.Try(0, pingAs(t, moving)).Must(t)
	current.Store(next.Issue(time.Hour, annID))

	// This time one file is written in place.
	writeBelow(t, volume.dir+"/ca.crt", harness.CertificatePEM(next.Own))
	wantNoIdentity(t, endOfWatch(watch), wasRevoked)
	// The connection may have been closed already.
	if err := pingAs(t, established); status.Code(err) != codes.Unavailable {
		wantNoIdentity(t, err, notAccepted)
	}
	harness.Eventually(t, "a client to connect again, with its new certificate", func() bool { return pingAs(t, moving) == nil })
	harness.Try(0, pingAs(t, renewed)).Must(t)
}
