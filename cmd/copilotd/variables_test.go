package main

import (
	"slices"
	"testing"

	"github.com/alecthomas/kong"
)

// One environment, such as a container's, holds the daemon and the commands that call it.
func TestOperatorCommandsShareNoVariableWithServe(t *testing.T) {
	variables := map[string][]string{}
	for _, command := range kong.Must(&commandLine{}, parserOptions...).Model.Leaves(false) {
		for _, flag := range slices.Concat(command.AllFlags(false)...) {
			if flag.Name != "help" && !slices.Contains(flag.Envs, "-") {
				variables[command.Path()] = append(variables[command.Path()], flag.Envs...)
			}
		}
	}
	for _, command := range []string{"sessions", "watch", "approvals list", "approvals show", "approvals approve", "approvals reject", "chat", "doctor"} {
		if !slices.Contains(variables[command], "COPILOTD_ADDRESS") {
			t.Errorf("%s has only %v", command, variables[command])
		}
		for _, variable := range variables[command] {
			if slices.Contains(variables["serve"], variable) {
				t.Errorf("both serve and %s read %s", command, variable)
			}
		}
	}
}
