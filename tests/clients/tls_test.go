package clients_test

import (
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/copilotd/copilotd/tests/harness"
)

// The daemon itself ends TLS, and knows the client by its certificate.
func testMutualTLS(r *rig) {
	authority, dir := harness.NewAuthority(r.t), r.t.TempDir()
	file := func(name, content string) string {
		harness.Try(0, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600)).Must(r.t)
		return filepath.Join(dir, name)
	}
	server, client := authority.Issue(time.Hour, "127.0.0.1", "localhost"), authority.Issue(time.Hour, "client.test")
	trusted := file("ca.crt", harness.CertificatePEM(authority.Own))
	d := harness.StartConfig(r.t, r.model, "tenants: {team: {principals: [{name: client, dns_name: client.test, roles: [operator]}]}}",
		"--tls-cert-file", file("server.crt", harness.CertificatePEM(server)), "--tls-key-file", file("server.key", authority.KeyPEM(server)),
		"--tls-client-ca-file", trusted)
	r.start("connect", members{
		"address": relay(r.t, strings.TrimPrefix(d.Address, "unix:")), "ca_file": trusted,
		"cert_file": file("client.crt", harness.CertificatePEM(client)), "key_file": file("client.key", authority.KeyPEM(client)),
	}).done()
	r.start("create", members{"session_id": r.sessionID, "handlers": []string{}}).done()
	r.ask("in private").says("in private")
}

// relay returns a loopback address, by name, whose bytes go to a Unix socket.
func relay(t *testing.T, socket string) string {
	listener := harness.Try(net.Listen("tcp", "127.0.0.1:0")).Must(t)
	t.Cleanup(func() { _ = listener.Close() })
	pump := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			if daemon, err := net.Dial("unix", socket); err == nil {
				go pump(daemon, client)
				go pump(client, daemon)
			}
		}
	}()
	return strings.Replace(listener.Addr().String(), "127.0.0.1", "localhost", 1)
}
