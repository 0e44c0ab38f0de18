package harness

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"google.golang.org/grpc"

	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
)

// TokenHash is what the configuration file holds in place of a token.
func TokenHash(token string) string {
	sum := sha256.Sum256([]byte(token))
	return hex.EncodeToString(sum[:])
}

var hashOf = regexp.MustCompile(`HASH\(([^)]*)\)`)

// StartConfig is Start with a configuration file, as Configure writes it. The model is the default of every tenant.
//
//	d := harness.StartConfig(t, model, `
//	tenants:
//	  support:
//	    principals:
//	      - {name: ann, token_sha256: HASH(ann), roles: [operator]}
//	`)
//	d.As("ann").Create("ticket-1", nil)
func StartConfig(tb testing.TB, model *Model, yaml string, flags ...string) *Daemon {
	tb.Helper()
	d := New(tb, model, flags...)
	d.Configure(yaml)
	d.Start()
	return d
}

// Configure writes the daemon's configuration file, with each HASH(token) replaced by the token's hash.
func (d *Daemon) Configure(yaml string) {
	d.tb.Helper()
	i := slices.Index(d.Flags, "--config")
	if i < 0 {
		i, d.Flags = len(d.Flags), append(d.Flags, "--config", filepath.Join(d.tb.TempDir(), "copilotd.yaml"))
	}
	yaml = hashOf.ReplaceAllStringFunc(yaml, func(match string) string { return TokenHash(hashOf.FindStringSubmatch(match)[1]) })
	if err := os.WriteFile(d.Flags[i+1], []byte(yaml), 0o600); err != nil {
		d.tb.Fatal(err)
	}
}

// As returns the same daemon, with clients that send a bearer token. Start and configure it through the original.
func (d *Daemon) As(token string) *Daemon {
	return d.With(Header("authorization", "Bearer "+token))
}

// With returns the same daemon, with clients on a connection of their own. Its Dial uses the options too.
func (d *Daemon) With(options ...grpc.DialOption) *Daemon {
	view := &Daemon{Address: d.Address, DataDir: d.DataDir, tb: d.tb, life: d.life, options: slices.Concat(d.options, options)}
	view.connect()
	return view
}

// For returns the same daemon and caller, whose helpers fail a subtest and end with it.
func (d *Daemon) For(tb testing.TB) *Daemon {
	view := *d
	view.tb = tb
	return &view
}

func (d *Daemon) connect() {
	d.Conn = d.Dial()
	d.Client, d.Session = v1.NewClientServiceClient(d.Conn), v1.NewSessionServiceClient(d.Conn)
}

// Header adds a header to every call.
func Header(name, value string) grpc.DialOption {
	return grpc.WithPerRPCCredentials(header{name: value})
}

type header map[string]string

func (h header) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return h, nil
}

func (header) RequireTransportSecurity() bool { return false }
