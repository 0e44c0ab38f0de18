package derived_test

import (
	"bytes"
	"encoding/json"
	"maps"
	"math/big"
	"slices"
	"strings"
	"testing"
	"time"
)

func decode(t *testing.T, text []byte) (value any) {
	t.Helper()
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(&value); err != nil {
		t.Fatalf("%v in %s", err, text)
	}
	return value
}

// lost returns the paths at which got does not say what sent does. As the mapping allows, a member that is null or an
// empty list or object may be absent, and an absent one may read as zero.
func lost(path string, sent, got any) (paths []string) {
	switch sent := sent.(type) {
	case map[string]any:
		if object, ok := got.(map[string]any); ok || got == nil && len(sent) == 0 {
			both := maps.Clone(sent)
			maps.Copy(both, object)
			for _, name := range slices.Sorted(maps.Keys(both)) {
				paths = append(paths, lost(path+"."+name, sent[name], object[name])...)
			}
			return paths
		}
	case []any:
		if list, ok := got.([]any); (ok || got == nil) && len(list) == len(sent) {
			for i := range sent {
				paths = append(paths, lost(path+"[]", sent[i], list[i])...)
			}
			return slices.Compact(slices.Sorted(slices.Values(paths)))
		}
	default:
		if sameScalar(sent, got) {
			return nil
		}
	}
	return []string{path}
}

func sameScalar(sent, got any) bool {
	switch got := got.(type) {
	case map[string]any:
		return sent == nil && len(got) == 0
	case []any:
		return sent == nil && len(got) == 0
	case json.Number:
		number, ok := sent.(json.Number)
		return ok && exact(number).Cmp(exact(got)) == 0 || sent == nil && got == "0"
	case string:
		text, ok := sent.(string)
		return ok && (text == got || sameInstant(text, got)) || sent == nil && got == ""
	}
	return sent == got || sent == nil && got == false
}

func exact(n json.Number) *big.Rat {
	r, _ := new(big.Rat).SetString(string(n))
	return r
}

func sameInstant(a, b string) bool {
	var x, y time.Time
	return x.UnmarshalText([]byte(a)) == nil && y.UnmarshalText([]byte(b)) == nil && x.Equal(y)
}

func TestTheComparisonSeesLoss(t *testing.T) {
	t.Parallel()
	for _, tc := range [][3]string{
		{`{"a":null,"b":[],"c":{},"d":7000.0,"e":"2030-01-01T01:00:00.000+01:00"}`, `{"d":7000,"e":"2030-01-01T00:00:00Z","f":0}`, ""},
		{`{"a":false,"b":0,"c":"","d":{"e":1}}`, `{}`, ".a .b .c .d"},
		{`{"a":9007199254740993}`, `{"a":9007199254740992}`, ".a"},
		{`{"a":[{"b":1,"c":2},{"b":1}]}`, `{"a":[{"b":1},{"b":1}]}`, ".a[].c"},
		{`{"a":[null,1],"b":{},"c":"1"}`, `{"a":[1],"b":5,"c":1}`, ".a .b .c"},
		{`{}`, `{"a":true,"b":"x"}`, ".a .b"},
	} {
		if got := strings.Join(lost("", decode(t, []byte(tc[0])), decode(t, []byte(tc[1]))), " "); got != tc[2] {
			t.Errorf("from %s to %s: got %q, want %q", tc[0], tc[1], got, tc[2])
		}
	}
}
