package e2e_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/copilotd/copilotd/tests/harness"
)

// testAuthority signs certificates.
type testAuthority struct {
	t   *testing.T
	own *tls.Certificate
}

func newAuthority(t *testing.T) testAuthority {
	a := testAuthority{t: t}
	a.own = a.sign(&x509.Certificate{NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign})
	return a
}

// issue makes a certificate for names, each a URI or a DNS name.
func (a testAuthority) issue(life time.Duration, names ...string) *tls.Certificate {
	template := &x509.Certificate{NotAfter: time.Now().Add(life), KeyUsage: x509.KeyUsageDigitalSignature}
	for _, name := range names {
		if strings.Contains(name, "://") {
			template.URIs = append(template.URIs, harness.Try(url.Parse(name)).Must(a.t))
		} else {
			template.DNSNames = append(template.DNSNames, name)
		}
	}
	return a.sign(template)
}

func (a testAuthority) sign(template *x509.Certificate) *tls.Certificate {
	key := harness.Try(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)).Must(a.t)
	template.Subject, template.NotBefore = pkix.Name{CommonName: rand.Text()}, time.Now().Add(-time.Hour)
	signer := &tls.Certificate{Leaf: template, PrivateKey: key}
	if a.own != nil {
		signer = a.own
	}
	der := harness.Try(x509.CreateCertificate(rand.Reader, template, signer.Leaf, key.Public(), signer.PrivateKey)).Must(a.t)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: harness.Try(x509.ParseCertificate(der)).Must(a.t)}
}

func certificatePEM(certificates ...*tls.Certificate) (text string) {
	for _, c := range certificates {
		text += string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.Certificate[0]}))
	}
	return text
}

func (a testAuthority) keyPEM(c *tls.Certificate) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: harness.Try(x509.MarshalPKCS8PrivateKey(c.PrivateKey)).Must(a.t)}))
}

// dialing trusts the authority, and shows what certificate returns, even if the server asks for another authority's.
func (a testAuthority) dialing(certificate func() *tls.Certificate) grpc.DialOption {
	config := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "copilotd.test"}
	config.RootCAs.AddCert(a.own.Leaf)
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return certificate(), nil }
	return grpc.WithTransportCredentials(credentials.NewTLS(config))
}

func (a testAuthority) showing(certificate *tls.Certificate) grpc.DialOption {
	return a.dialing(func() *tls.Certificate { return certificate })
}

func (a testAuthority) showingNothing() grpc.DialOption { return a.showing(&tls.Certificate{}) }

// secretVolume is a directory laid out as Kubernetes does: each file is a link through ..data, which is swapped.
type secretVolume struct {
	t   *testing.T
	dir string
}

// newSecretVolume holds a server's certificate from an authority that also signs the clients'.
func newSecretVolume(t *testing.T, a testAuthority) secretVolume {
	v, server := secretVolume{t, t.TempDir()}, a.issue(time.Hour, "copilotd.test")
	for _, name := range []string{"tls.crt", "tls.key", "ca.crt"} {
		harness.Try(0, os.Symlink("..data/"+name, filepath.Join(v.dir, name))).Must(t)
	}
	v.swap(certificatePEM(server), a.keyPEM(server), certificatePEM(a.own))
	return v
}

func (v secretVolume) swap(cert, key, ca string) {
	version := v.t.TempDir()
	for name, content := range map[string]string{"tls.crt": cert, "tls.key": key, "ca.crt": ca} {
		writeBelow(v.t, filepath.Join(version, name), content)
	}
	harness.Try(0, os.Symlink(version, v.dir+"/..next")).Must(v.t)
	harness.Try(0, os.Rename(v.dir+"/..next", v.dir+"/..data")).Must(v.t)
}

func (v secretVolume) flags() []string {
	return []string{"--tls-cert-file", v.dir + "/tls.crt", "--tls-key-file", v.dir + "/tls.key", "--tls-client-ca-file", v.dir + "/ca.crt"}
}
