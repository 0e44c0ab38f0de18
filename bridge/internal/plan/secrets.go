package plan

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/copilotd/copilotd/bridge/access"
)

// Secrets are the credentials that the runtime is given for the session, which no event may carry to a client.
func (p *Plan) Secrets() []string {
	return slices.Concat([]string{p.tenant.GitHubToken}, SecretsIn(p.tenant.Provider), SecretsIn(p.Config))
}

// SecretsIn returns the values of a message's fields that are marked secret.
func SecretsIn(m proto.Message) (secrets []string) {
	_ = access.Walk("", m, func(it access.Item) error {
		if text, ok := it.Text(); ok && it.Secret {
			// An endpoint that quotes an Authorization header may leave out its scheme.
			secrets = append(secrets, strings.TrimPrefix(text, "Bearer "))
		}
		return nil
	})
	return secrets
}
