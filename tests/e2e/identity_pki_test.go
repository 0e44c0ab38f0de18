package e2e_test

import (
	"crypto/tls"
	"crypto/x509"
	"os"
	"path/filepath"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/copilotd/copilotd/tests/harness"
)

type testAuthority struct{ harness.Authority }

func newAuthority(t *testing.T) testAuthority { return testAuthority{harness.NewAuthority(t)} }

// dialing trusts the authority, and shows what certificate returns, even if the server asks for another authority's.
func (a testAuthority) dialing(certificate func() *tls.Certificate) grpc.DialOption {
	config := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "copilotd.test"}
	config.RootCAs.AddCert(a.Own.Leaf)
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
	v, server := secretVolume{t, t.TempDir()}, a.Issue(time.Hour, "copilotd.test")
	for _, name := range []string{"tls.crt", "tls.key", "ca.crt"} {
		harness.Try(0, os.Symlink("..data/"+name, filepath.Join(v.dir, name))).Must(t)
	}
	v.swap(harness.CertificatePEM(server), a.KeyPEM(server), harness.CertificatePEM(a.Own))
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
