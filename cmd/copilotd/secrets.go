package main

import (
	"fmt"
	"os"
	"regexp"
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

// An error repeats a variable's name only if it looks like one. It could be the secret, put in the wrong place.
var variableName = regexp.MustCompile(`^[A-Z_][A-Z0-9_]*$`)

// readSecretVariable returns the value of the variable that a flag names.
func readSecretVariable(flag, variable string) (string, error) {
	switch secret := strings.TrimSpace(os.Getenv(variable)); {
	case strings.HasPrefix(variable, "LC_"):
		return "", fmt.Errorf("%s: every runtime inherits the variables that begin with LC_: use another name", flag)
	case secret != "":
		return secret, nil
	case variableName.MatchString(variable):
		return "", fmt.Errorf("%s: the variable %s is empty or not set", flag, variable)
	default:
		return "", fmt.Errorf("%s must be the name of a variable that is set, and not the secret itself", flag)
	}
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
