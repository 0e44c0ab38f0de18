package auth

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"time"

	"github.com/copilotd/copilotd/bridge/access"
)

// Credential is something that a principal is known by.
type Credential struct{ kind, value string }

// Token is the credential of the bearer token with this SHA-256, given as hex.
func Token(hash string) (Credential, error) {
	sum, err := hex.DecodeString(hash)
	if err != nil || len(sum) != sha256.Size {
		return Credential{}, errors.New("must be the token's SHA-256 as 64 hex digits, as `copilotd token` prints")
	}
	credential := Credential{"token", string(sum)}
	if credential == tokenOf("") {
		return Credential{}, errors.New("is the hash of an empty token")
	}
	return credential, nil
}

func tokenOf(token string) Credential {
	sum := sha256.Sum256([]byte(token))
	return Credential{"token", string(sum[:])}
}

// Entry is a principal, and how to recognize it.
type Entry struct {
	access.Principal
	Credentials []Credential
	// Expires is when it stops being recognized. Zero is never.
	Expires time.Time
}

// Directory holds the principals of all tenants. The zero value has none. It must not change once an Authenticator has it.
type Directory struct {
	byCredential map[Credential]*Entry
}

// Add refuses an entry that shares a credential with an earlier one.
func (d *Directory) Add(entry Entry) error {
	if d.byCredential == nil {
		d.byCredential = map[Credential]*Entry{}
	}
	for _, credential := range entry.Credentials {
		if other := d.byCredential[credential]; other != nil {
			return fmt.Errorf("%s has the same %s as %s of tenant %s", entry.Name, credential.kind, other.Name, other.Tenant)
		}
		d.byCredential[credential] = &entry
	}
	return nil
}

// proof is what a caller has shown to be its own.
type proof struct {
	credentials []Credential
}

func (d *Directory) find(p *proof) (*Entry, error) {
	for _, credential := range p.credentials {
		if entry := d.byCredential[credential]; entry != nil {
			return entry, nil
		}
	}
	return nil, refuse(errors.New("no principal has it"))
}
