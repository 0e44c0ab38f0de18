package main

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"

	"github.com/copilotd/copilotd/bridge"
	runtimev1 "github.com/copilotd/copilotd/gen/copilotd/runtime/v1"
)

type modelFlags struct {
	ProviderURL        string `name:"provider-url" placeholder:"URL" help:"Base URL of the model's endpoint. Without one, COPILOT_GITHUB_TOKEN reaches GitHub's models."`
	ProviderType       string `enum:"openai,azure,anthropic" default:"openai" help:"The API that the endpoint speaks: ${enum}."`
	ProviderAPIKeyEnv  string `name:"provider-api-key-env" placeholder:"NAME" help:"Variable that holds the endpoint's API key. Default: COPILOTD_PROVIDER_API_KEY."`
	ProviderAPIKeyFile string `name:"provider-api-key-file" placeholder:"FILE" help:"File that holds that key instead."`
	GitHubTokenEnv     string `name:"github-token-env" placeholder:"NAME" help:"Variable that holds a GitHub token. Default: COPILOT_GITHUB_TOKEN."`
	GitHubTokenFile    string `name:"github-token-file" placeholder:"FILE" help:"File that holds that token instead."`
	Model              string `placeholder:"NAME" help:"Model for sessions that name none."`

	// standardVariables lets the default variables be read. They are the top level's, like any other key.
	standardVariables bool
}

var providerTypes = map[string]runtimev1.ProviderConfigType{
	"openai":    runtimev1.ProviderConfigType_PROVIDER_CONFIG_TYPE_OPENAI,
	"azure":     runtimev1.ProviderConfigType_PROVIDER_CONFIG_TYPE_AZURE,
	"anthropic": runtimev1.ProviderConfigType_PROVIDER_CONFIG_TYPE_ANTHROPIC,
}

func (f modelFlags) settings() (settings bridge.Settings, err error) {
	settings.Model = f.Model
	if err := f.checkKey(); err != nil {
		return settings, err
	}
	if f.ProviderURL == "" {
		settings.GitHubToken, err = f.secret().read()
		return settings, err
	}
	switch u, ok := parseHTTPURL(f.ProviderURL); {
	case !ok:
		return settings, errors.New("--provider-url must be an http or https URL, such as https://models.example.com/v1")
	case u.User != nil:
		return settings, fmt.Errorf("--provider-url must not hold credentials: put the key in %s", apiKeyVariable)
	}
	settings.Provider = &runtimev1.ProviderConfig{Type: providerTypes[f.ProviderType], BaseUrl: f.ProviderURL}
	key, err := f.secret().read()
	if key != "" {
		settings.Provider.ApiKey = &key
	}
	return settings, err
}

func (f modelFlags) checkKey() error {
	switch {
	case f.ProviderURL != "":
		return nil
	case f.ProviderAPIKeyEnv != "":
		return errors.New("--provider-api-key-env needs --provider-url: a key is for one endpoint")
	case f.ProviderAPIKeyFile != "":
		return errors.New("--provider-api-key-file needs --provider-url: a key is for one endpoint")
	}
	return nil
}

// secretSource is where a secret is. Flag lacks its last word, -env or -file.
type secretSource struct{ flag, variable, file, standard string }

// secret is the endpoint's key, or without an endpoint the GitHub token.
func (f modelFlags) secret() secretSource {
	source := secretSource{"--provider-api-key", f.ProviderAPIKeyEnv, f.ProviderAPIKeyFile, apiKeyVariable}
	if f.ProviderURL == "" {
		source = secretSource{"--github-token", f.GitHubTokenEnv, f.GitHubTokenFile, gitHubTokenVariable}
	}
	if !f.standardVariables || source.file != "" {
		source.standard = ""
	}
	return source
}

func (s secretSource) read() (string, error) {
	if s.variable != "" {
		return readSecretVariable(s.flag+"-env", s.variable)
	}
	return readSecret(s.flag+"-file", s.file, s.standard)
}

// variable names the variable that the secret is read from, if any.
func (f modelFlags) variable() string { return cmp.Or(f.secret().variable, f.secret().standard) }

func parseHTTPURL(text string) (*url.URL, bool) {
	u, err := url.Parse(text)
	return u, err == nil && u.Host != "" && (u.Scheme == "http" || u.Scheme == "https")
}
