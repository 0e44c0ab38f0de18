package e2e_test

import (
	"testing"
	"time"

	"google.golang.org/grpc/metadata"

	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
	"github.com/copilotd/copilotd/tests/harness"
)

const (
	xfcc = "x-forwarded-client-cert"
	l5d  = "l5d-client-id"
)

// xfccElement is what Envoy adds for a client with this id.
func xfccElement(id string) string {
	return `By=spiffe://example.com/ns/c/sa/copilotd;Hash=468ed33b;Subject="";URI=` + id
}

func TestEnvoysHeaderNamesTheCallerByItsLastElement(t *testing.T) {
	t.Parallel()
	d := harness.StartConfig(t, harness.StartModel(t, obey), namedTenants, "--identity-header", xfcc, "--trusted-proxy", "unix")
	markTenants(d)
	saying := func(value string) *harness.Daemon { return d.With(harness.Header(xfcc, value)) }
	for value, tenant := range map[string]string{
		xfccElement(annID): "a",
		xfccElement(annID) + "," + xfccElement(bobID):      "b",
		`uri="` + annID + `"`:                              "a",
		"Hash=1;URI=;DNS=other.test;DNS=" + bobDNS:         "b",
		`Subject="O=x\",y;URI=` + bobID + `";URI=` + annID: "a",
	} {
		wantSame(t, "the tenant of "+value, tenantSeenBy(t, saying(value)), tenant)
	}
	for _, value := range []string{
		xfccElement(unknownID),
		xfccElement(annID) + "," + xfccElement(unknownID),
		xfccElement(annID) + ",Hash=1",
		xfccElement(annID) + ",",
		xfccElement(annID) + ";URI=" + unknownID,
		xfccElement(annID) + `;Subject=",` + xfccElement(unknownID),
		"By=" + annID,
		annID,
	} {
		t.Run(value, func(t *testing.T) { wantNoIdentity(t, pingAs(t, saying(value)), notAccepted) })
	}
	wantSame(t, "the tenant by a token, through the proxy", tenantSeenBy(t, saying(xfccElement(annID)).As("b")), "b")
	wantNoIdentity(t, pingAs(t, saying(xfccElement(annID)).As("wrong")), notAccepted)
	wantNoIdentity(t, pingAs(t, d.With(harness.Header(l5d, bobDNS))), noCredential)
}

func TestLinkerdsHeaderIsTakenOnlyFromATrustedAddress(t *testing.T) {
	t.Parallel()
	start := func(trusted string) *harness.Daemon {
		d := harness.StartConfig(t, harness.StartModel(t, obey), namedTenants,
			"--listen", "127.0.0.1:0", "--identity-header", l5d, "--trusted-proxy", trusted, "--trusted-proxy", "unix")
		d.Address = loggedAddress(t, d)
		return d
	}
	d := start("127.0.0.0/30")
	markTenants(d)
	wantSame(t, "the tenant", tenantSeenBy(t, d.With(harness.Header(l5d, bobDNS))), "b")
	wantSame(t, "the tenant of a workload outside the cluster", tenantSeenBy(t, d.With(harness.Header(l5d, annID))), "a")
	wantNoIdentity(t, pingAs(t, d.With(harness.Header(l5d, "x."+bobDNS))), notAccepted)
	twice := metadata.AppendToOutgoingContext(harness.Context(t), l5d, bobDNS, l5d, annID)
	wantNoIdentity(t, errorOf(d.With().Client.Ping(twice, &v1.PingRequest{})), notAccepted)
	wantNoIdentity(t, pingAs(t, d.With()), noCredential)

	wantNoIdentity(t, pingAs(t, start("127.0.0.6").With(harness.Header(l5d, bobDNS))), notAccepted)
}

func TestAProxyCanBeTrustedByItsSPIFFEID(t *testing.T) {
	t.Parallel()
	ca := newAuthority(t)
	// The proxy's id is also a principal's, which a call that the proxy could not identify must not become.
	flags := append(newSecretVolume(t, ca).flags(), "--identity-header", xfcc, "--trusted-proxy", bobID)
	d := harness.StartConfig(t, harness.StartModel(t, obey), namedTenants, flags...)
	markTenants(d.With(ca.showingNothing()))
	proxy, ann := d.With(ca.showing(ca.Issue(time.Hour, bobID))), d.With(ca.showing(ca.Issue(time.Hour, annID)))

	wantSame(t, "the tenant through the proxy", tenantSeenBy(t, proxy.With(harness.Header(xfcc, xfccElement(annID)))), "a")
	wantNoIdentity(t, pingAs(t, proxy), noCredential)
	wantSame(t, "the tenant without the proxy", tenantSeenBy(t, ann), "a")
	wantNoIdentity(t, pingAs(t, ann.With(harness.Header(xfcc, xfccElement(bobID)))), notAccepted)
	wantNoIdentity(t, pingAs(t, d.With(ca.showingNothing(), harness.Header(xfcc, xfccElement(bobID)))), notAccepted)
}
