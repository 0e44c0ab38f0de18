package main

import (
	"regexp"
	"slices"

	"github.com/copilotd/copilotd/bridge/access"
	"github.com/copilotd/copilotd/cmd/copilotd/internal/yamlfile"
	"github.com/copilotd/copilotd/server/auth"
)

// principal is an item of a tenant's principals.
type principal struct {
	auth.Entry
	node yamlfile.Node
}

var principalName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._@-]{0,127}$`)

const principalNameRule = "up to 128 letters, digits and . _ @ -, starting with a letter or digit"

func (t *tenantSection) readPrincipals(list yamlfile.Node) error {
	t.principals = []principal{}
	return list.Each(func(n yamlfile.Node) error {
		p := principal{node: n}
		p.Tenant = t.name
		if err := n.Fields(p.fields()); err != nil {
			return err
		}
		switch {
		case !principalName.MatchString(p.Name):
			return n.Errorf("a principal needs a name of %s", principalNameRule)
		case slices.ContainsFunc(t.principals, func(other principal) bool { return other.Name == p.Name }):
			return n.Errorf("tenant %s has two principals named %s", t.name, p.Name)
		case p.Roles == 0:
			return n.Errorf("%s needs roles, such as [operator, handler]", p.Name)
		case len(p.Credentials) == 0:
			return n.Errorf("%s needs a credential: token_sha256, spiffe_id, dns_name or oidc", p.Name)
		}
		t.principals = append(t.principals, p)
		return nil
	})
}

func (p *principal) fields() yamlfile.Fields {
	return yamlfile.Fields{
		"name":         yamlfile.Text(&p.Name),
		"roles":        func(n yamlfile.Node) error { return n.EachText(p.addRole) },
		"token_sha256": p.credentials(auth.Token),
	}
}

func (p *principal) addRole(n yamlfile.Node, name string) error {
	role, err := access.ParseRole(name)
	if err != nil {
		return n.Errorf("%w", err)
	}
	p.Roles |= role
	return nil
}

// credentials reads one credential, or a list of them, with which one can replace another without a gap.
func (p *principal) credentials(parse func(string) (auth.Credential, error)) func(yamlfile.Node) error {
	return func(list yamlfile.Node) error {
		return list.EachText(func(n yamlfile.Node, text string) error {
			credential, err := parse(text)
			if err != nil {
				return n.Errorf("%s %w", n.Key, err)
			}
			p.Credentials = append(p.Credentials, credential)
			return nil
		})
	}
}

// directory gathers the principals of all tenants.
func (f *configFile) directory() (*auth.Directory, error) {
	directory := &auth.Directory{}
	for _, t := range f.tenants {
		for _, p := range t.principals {
			if err := directory.Add(p.Entry); err != nil {
				return nil, p.node.Errorf("%w", err)
			}
		}
	}
	return directory, nil
}
