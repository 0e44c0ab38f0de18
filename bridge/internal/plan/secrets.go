package plan

// Secrets are the credentials that the runtime is given for the session, which no event may carry to a client.
func (p *Plan) Secrets() []string {
	return []string{p.tenant.Provider.GetApiKey(), p.tenant.GitHubToken}
}
