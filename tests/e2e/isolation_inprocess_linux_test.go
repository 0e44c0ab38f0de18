//go:build inprocess

package e2e_test

import "testing"

func TestInProcessAgentFindsNoSecretInAnyEnvironment(t *testing.T) { checkEnvironments(t, "inprocess") }
