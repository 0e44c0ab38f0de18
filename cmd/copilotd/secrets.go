package main

import (
	"fmt"
	"os"
	"strings"
)

// Secrets come from the environment or a file. A flag would show them to every user of the host.
const (
	apiKeyVariable      = "COPILOTD_PROVIDER_API_KEY"
	gitHubTokenVariable = "COPILOT_GITHUB_TOKEN"
)

// readSecret returns the content of the file that a flag names, or without one the value of a variable.
func readSecret(flag, path, variable string) (string, error) {
	if path == "" {
		return strings.TrimSpace(os.Getenv(variable)), nil
	}
	return readSecretFile(flag, path)
}

func readSecretFile(flag, path string) (string, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return "", fmt.Errorf("%s: %w", flag, err)
	}
	secret := strings.TrimSpace(strings.TrimPrefix(string(content), "\ufeff"))
	if secret == "" || strings.ContainsAny(secret, "\r\n") {
		return "", fmt.Errorf("%s: %s must hold the secret alone, on one line", flag, path)
	}
	return secret, nil
}
