package e2e_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"google.golang.org/grpc/codes"

	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
	"github.com/copilotd/copilotd/tests/harness"
)

// fakeIssuer is an OIDC issuer on loopback, with one key at a time.
type fakeIssuer struct {
	url      string
	t        *testing.T
	key      atomic.Pointer[jose.JSONWebKey]
	down     atomic.Bool
	requests atomic.Int32
}

func startIssuer(t *testing.T) *fakeIssuer {
	i := &fakeIssuer{t: t}
	i.rotate()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		i.requests.Add(1)
		switch own := "http://" + r.Host; {
		case i.down.Load():
			http.Error(w, "down", http.StatusServiceUnavailable)
		case r.URL.Path == "/keys":
			_ = json.NewEncoder(w).Encode(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{i.key.Load().Public()}})
		default:
			fmt.Fprintf(w, `{"issuer":%q,"jwks_uri":%q}`, own, own+"/keys")
		}
	}))
	t.Cleanup(server.Close)
	i.url = server.URL
	return i
}

func (i *fakeIssuer) rotate() {
	key := harness.Try(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)).Must(i.t)
	i.key.Store(&jose.JSONWebKey{Key: key, KeyID: rand.Text(), Algorithm: "ES256"})
}

type jwtClaims = map[string]any

// sign makes a JWT for the subject ann that is good for an hour, but for the changes.
func (i *fakeIssuer) sign(changes jwtClaims) string {
	claims := jwtClaims{"iss": i.url, "aud": "copilotd", "sub": "ann", "exp": time.Now().Add(time.Hour).Unix()}
	maps.Copy(claims, changes)
	maps.DeleteFunc(claims, func(_ string, value any) bool { return value == nil })
	signer := harness.Try(jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: i.key.Load()}, nil)).Must(i.t)
	signed := harness.Try(signer.Sign(harness.Try(json.Marshal(claims)).Must(i.t))).Must(i.t)
	return harness.Try(signed.CompactSerialize()).Must(i.t)
}

func (i *fakeIssuer) principal(name, match string) string {
	return fmt.Sprintf("{name: %s, roles: [observer], oidc: {issuer: %q, audience: copilotd, %s}},", name, i.url, match)
}

func TestAJWTIsThePrincipalThatItsClaimsFit(t *testing.T) {
	t.Parallel()
	issuer, stranger := startIssuer(t), startIssuer(t)
	ofB := issuer.principal("staff", "claims: {groups: support, email_verified: true}") +
		issuer.principal("pod", "claims: {kubernetes.io: {namespace: ops}, id: 9007199254740993}")
	d := harness.StartConfig(t, harness.StartModel(t, obey), twoTenants(issuer.principal("ann", "subject: ann"), ofB))
	markTenants(d)
	pod := jwtClaims{"namespace": "ops"}
	for token, tenant := range map[string]string{
		issuer.sign(nil): "a",
		issuer.sign(jwtClaims{"aud": []string{"other", "copilotd"}}):                                    "a",
		issuer.sign(jwtClaims{"sub": "bo", "groups": []string{"x", "support"}, "email_verified": true}): "b",
		issuer.sign(jwtClaims{"sub": "p", "kubernetes.io": pod, "id": 9007199254740993}):                "b",
	} {
		wantSame(t, "the tenant", tenantSeenBy(t, d.As(token)), tenant)
	}

	good := strings.Split(issuer.sign(nil), ".")
	for name, token := range map[string]string{
		"another subject":    issuer.sign(jwtClaims{"sub": "bo"}),
		"another audience":   issuer.sign(jwtClaims{"aud": "other"}),
		"no audience":        issuer.sign(jwtClaims{"aud": nil}),
		"one claim of two":   issuer.sign(jwtClaims{"sub": "bo", "groups": "support"}),
		"a number close by":  issuer.sign(jwtClaims{"sub": "p", "kubernetes.io": pod, "id": 9007199254740992}),
		"two principals":     issuer.sign(jwtClaims{"groups": "support", "email_verified": true}),
		"not valid yet":      issuer.sign(jwtClaims{"nbf": time.Now().Add(30 * time.Minute).Unix()}),
		"another issuer":     stranger.sign(nil),
		"another key":        stranger.sign(jwtClaims{"iss": issuer.url}),
		"another payload":    good[0] + "." + strings.Split(issuer.sign(jwtClaims{"x": 1}), ".")[1] + "." + good[2],
		"the algorithm none": base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"none"}`)) + "." + good[1] + ".",
	} {
		t.Run(name, func(t *testing.T) { wantNoIdentity(t, pingAs(t, d.As(token)), notAccepted) })
	}
	wantNoIdentity(t, pingAs(t, d.As(issuer.sign(jwtClaims{"exp": time.Now().Unix() - 1}))), hasExpired)
	wantNoIdentity(t, pingAs(t, d.As(issuer.sign(jwtClaims{"exp": nil}))), hasExpired)
	wantSame(t, "requests to the issuer that no principal names", stranger.requests.Load(), 0)

	kept := watchLifecycle(t, d.As(issuer.sign(nil)))
	brief := wantExpiryInAStream(t, func(life time.Duration) *harness.Daemon {
		return d.As(issuer.sign(jwtClaims{"exp": time.Now().Add(life).Unix()}))
	})
	wantNoIdentity(t, pingAs(t, brief), hasExpired)
	reloadWith(t, d, twoTenants("", ofB), reloadDone)
	wantNoIdentity(t, endOfWatch(kept), wasRevoked)
	if strings.Contains(d.Log(), good[1]) || strings.Contains(d.Log(), good[2]) {
		t.Error("the log has part of a JWT")
	}
}

func TestAnIssuerCanBeDownAndRotateItsKeys(t *testing.T) {
	t.Parallel()
	issuer := startIssuer(t)
	issuer.down.Store(true)
	d := harness.StartConfig(t, nil, twoTenants(issuer.principal("ann", "subject: ann"), ""))
	wantUnavailable := func(caller *harness.Daemon) {
		t.Helper()
		message := harness.Try(0, pingAs(t, caller)).Refused(t, codes.Unavailable, v1.ErrorReason_ERROR_REASON_ISSUER_UNAVAILABLE)
		if strings.Contains(message, "127.0.0.1") {
			t.Errorf("the message has the issuer's address: %s", message)
		}
	}
	first := d.As(issuer.sign(nil))
	wantUnavailable(first)
	harness.Try(0, pingAs(t, d.As("a"))).Must(t)
	issuer.down.Store(false)
	harness.Try(0, pingAs(t, first)).Must(t)

	issuer.down.Store(true)
	harness.Try(0, pingAs(t, d.As(issuer.sign(nil)))).Must(t)
	retired := &fakeIssuer{url: issuer.url, t: t}
	retired.key.Store(issuer.key.Load())
	issuer.rotate()
	second := d.As(issuer.sign(nil))
	wantUnavailable(second)
	issuer.down.Store(false)
	harness.Eventually(t, "the new key to be fetched", func() bool { return pingAs(t, second) == nil })
	// The key is withdrawn, so only a JWT that is in the cache can still pass.
	harness.Eventually(t, "the old key to be forgotten", func() bool { return pingAs(t, d.As(retired.sign(nil))) != nil })
	wantNoIdentity(t, pingAs(t, d.As(retired.sign(nil))), notAccepted)
	harness.Try(0, pingAs(t, first)).Must(t)
}
