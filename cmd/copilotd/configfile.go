package main

import (
	"maps"
	"regexp"

	"github.com/alecthomas/kong"

	"github.com/copilotd/copilotd/bridge/rules"
	"github.com/copilotd/copilotd/cmd/copilotd/internal/yamlfile"
)

// configFile is what --config holds. Each value has the right type, but nothing has been checked against anything else.
type configFile struct {
	path     string
	root     yamlfile.Node
	settings settings
	tenants  []*tenantSection
}

// tenantSection is what the file says of one tenant.
type tenantSection struct {
	name     string
	node     yamlfile.Node
	settings settings
	// principals is nil without the key, and empty with a key that lists nobody.
	principals []principal
	rules      *rules.Set
}

// structured has the keys of a tenant that are no flags.
func (t *tenantSection) structured() yamlfile.Fields {
	return yamlfile.Fields{
		"principals": t.readPrincipals,
		"rules":      t.readRules,
	}
}

// readConfigFile reads a key for each flag of serve. With no path there is one tenant, and no setting.
func readConfigFile(path string) (*configFile, error) {
	file := &configFile{path: lasting(path), settings: settings{}}
	if path != "" {
		var err error
		if file.root, err = yamlfile.Read(path); err == nil {
			err = file.root.Fields(file.fields())
		}
		if err != nil {
			return nil, err
		}
	}
	if len(file.tenants) == 0 {
		file.tenants = []*tenantSection{{name: defaultTenant}}
	}
	return file, nil
}

func (f *configFile) fields() yamlfile.Fields {
	fields := f.settings.fields(flagsOf(&serveCommand{}))
	delete(fields, "config")
	fields["tenants"] = func(n yamlfile.Node) error { return n.Entries(f.readTenant) }
	for key := range new(tenantSection).structured() {
		fields[key] = func(n yamlfile.Node) error {
			return n.Errorf("%s belongs to a tenant: put it under tenants.%s, or under another tenant's name", key, defaultTenant)
		}
	}
	return fields
}

// A name becomes a directory's, on file systems that may ignore case.
var tenantName = regexp.MustCompile(`^[a-z0-9][a-z0-9_-]{0,62}$`)

func (f *configFile) readTenant(n yamlfile.Node) error {
	if !tenantName.MatchString(n.Key) {
		return n.Errorf("%q cannot name a tenant: use up to 63 of a-z, 0-9, - and _, starting with a letter or digit", n.Key)
	}
	t := &tenantSection{name: n.Key, node: n, settings: settings{}}
	f.tenants = append(f.tenants, t)
	fields := t.settings.fields(flagsOf(&tenantFlags{}))
	maps.Copy(fields, t.structured())
	for _, flag := range flagsOf(&serveCommand{}) {
		if key := keyOf(flag.Name); fields[key] == nil {
			fields[key] = func(n yamlfile.Node) error {
				return n.Errorf("%s is for the whole daemon, not for a tenant: put it at the top level", key)
			}
		}
	}
	return n.Fields(fields)
}

// authenticates reports whether callers have to say who they are.
func (f *configFile) authenticates() bool {
	for _, t := range f.tenants {
		if t.principals != nil {
			return true
		}
	}
	return false
}

// flagsOf returns the flags of a struct, which read and write its fields.
func flagsOf(target any) []*kong.Flag { return kong.Must(target, kong.NoDefaultHelp()).Model.Flags }
