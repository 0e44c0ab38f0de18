package main

import (
	"slices"
	"testing"
)

func TestAMarkNeedsALiveMember(t *testing.T) {
	cwd := &member{Name: "cwd", Wire: "cwd"}
	d := &decl{Name: "Server", Kind: kindObject, members: []*member{cwd, {Name: "command", State: retired}}}
	l := lock{"Server": d}
	for _, key := range []string{"Server.command", "Server.path", "Client.cwd"} {
		if l.mark(map[string][]mark{key: {hostPath}}) == nil {
			t.Errorf("%s was marked", key)
		}
	}
	if err := l.mark(map[string][]mark{"Server.cwd": {hostPath, secret}}); err != nil {
		t.Fatal(err)
	}
	want := []string{"(copilotd.options.v1.access) = ACCESS_HOST_PATH", "(copilotd.options.v1.secret) = true"}
	if got := memberOptions(d, cwd); !slices.Equal(got, want) {
		t.Errorf("the options are %q", got)
	}
}
