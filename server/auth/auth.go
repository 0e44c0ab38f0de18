package auth

import (
	"context"
	"strings"

	"google.golang.org/grpc/metadata"

	"github.com/copilotd/copilotd/bridge/access"
	"github.com/copilotd/copilotd/bridge/fault"
)

// Authenticator implements server.Authenticator.
type Authenticator struct{ directory *Directory }

// New returns an Authenticator that knows these principals.
func New(directory *Directory) *Authenticator { return &Authenticator{directory} }

// Authenticate returns the caller.
func (a *Authenticator) Authenticate(ctx context.Context, _ func(error)) (access.Principal, error) {
	values := metadata.ValueFromIncomingContext(ctx, "authorization")
	if len(values) != 1 {
		return access.Principal{}, fault.Unauthenticated.New("the call has no credential: send authorization: Bearer TOKEN")
	}
	entry, err := a.directory.find(&proof{credentials: []Credential{tokenOf(strings.TrimPrefix(values[0], "Bearer "))}})
	if err != nil {
		return access.Principal{}, err
	}
	return entry.Principal, nil
}

// refuse gives every wrong credential the same words. Only the log has the cause.
func refuse(cause error) error {
	return fault.Unauthenticated.Wrap(cause, "the credential is not accepted")
}
