package runtime

import "testing"

func TestLookupUser(t *testing.T) {
	for spec, want := range map[string]User{
		"61001":       {"61001", 61001, 61001},
		"61001:61002": {"61001", 61001, 61002},
	} {
		if got, err := LookupUser(spec); err != nil || got != want {
			t.Errorf("%s is %+v (%v), want %+v", spec, got, err, want)
		}
	}
	for spec, want := range map[string]string{
		"root": "root's user", "0:61001": "root's user", "61001:0": "root's user",
		"no-such-user": "no such user", "-1": "no such user", "4294967295": "no such user", ":61001": "no such user",
		"61001:": "not an id", "61001:staff": "not an id",
	} {
		_, err := LookupUser(spec)
		wantLine(t, err, "--run-as", want)
	}
}
