package harness

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"net/url"
	"strings"
	"testing"
	"time"
)

// Authority signs certificates.
type Authority struct {
	t testing.TB
	// Own is the certificate to trust.
	Own *tls.Certificate
}

// NewAuthority makes one that is valid for an hour.
func NewAuthority(t testing.TB) Authority {
	a := Authority{t: t}
	a.Own = a.sign(&x509.Certificate{NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign})
	return a
}

// Issue makes a certificate for names, each a URI, an IP address or a DNS name.
func (a Authority) Issue(life time.Duration, names ...string) *tls.Certificate {
	template := &x509.Certificate{NotAfter: time.Now().Add(life), KeyUsage: x509.KeyUsageDigitalSignature}
	for _, name := range names {
		if strings.Contains(name, "://") {
			template.URIs = append(template.URIs, Try(url.Parse(name)).Must(a.t))
		} else if ip := net.ParseIP(name); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, name)
		}
	}
	return a.sign(template)
}

func (a Authority) sign(template *x509.Certificate) *tls.Certificate {
	key := Try(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)).Must(a.t)
	template.Subject, template.NotBefore = pkix.Name{CommonName: rand.Text()}, time.Now().Add(-time.Hour)
	signer := &tls.Certificate{Leaf: template, PrivateKey: key}
	if a.Own != nil {
		signer = a.Own
	}
	der := Try(x509.CreateCertificate(rand.Reader, template, signer.Leaf, key.Public(), signer.PrivateKey)).Must(a.t)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: Try(x509.ParseCertificate(der)).Must(a.t)}
}

// CertificatePEM joins certificates as a file would.
func CertificatePEM(certificates ...*tls.Certificate) (text string) {
	for _, c := range certificates {
		text += string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.Certificate[0]}))
	}
	return text
}

// KeyPEM is a certificate's key as a file has it.
func (a Authority) KeyPEM(c *tls.Certificate) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: Try(x509.MarshalPKCS8PrivateKey(c.PrivateKey)).Must(a.t)}))
}
