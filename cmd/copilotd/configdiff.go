package main

import (
	"maps"
	"slices"

	"github.com/copilotd/copilotd/cmd/copilotd/internal/yamlfile"
)

func (f *configFile) tenant(name string) *tenantSection {
	if i := slices.IndexFunc(f.tenants, func(t *tenantSection) bool { return t.name == name }); i >= 0 {
		return f.tenants[i]
	}
	return nil
}

// differences lists the keys, other than principals, that two files do not agree on.
func (f *configFile) differences(other *configFile) (keys []string) {
	mine, theirs := f.values(), other.values()
	all := maps.Clone(mine)
	maps.Copy(all, theirs)
	for _, key := range slices.Sorted(maps.Keys(all)) {
		if mine[key] != theirs[key] {
			keys = append(keys, key)
		}
	}
	return keys
}

// values has the content of each key, by its path.
func (f *configFile) values() map[string]string {
	values := map[string]string{}
	add := func(prefix string, section yamlfile.Node, except string) {
		// The file has been read once, so this cannot fail.
		_ = section.Entries(func(n yamlfile.Node) error {
			if n.Key != except {
				values[prefix+n.Key] = n.Content()
			}
			return nil
		})
	}
	add("", f.root, "tenants")
	for _, t := range f.tenants {
		values["tenants."+t.name] = "present"
		add("tenants."+t.name+".", t.node, "principals")
	}
	return values
}
