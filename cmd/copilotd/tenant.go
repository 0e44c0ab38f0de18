package main

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/alecthomas/kong"

	"github.com/copilotd/copilotd/bridge"
	"github.com/copilotd/copilotd/server"
)

// tenantFlags are the flags that each tenant can also set for itself, in the file.
type tenantFlags struct {
	HostAccess bool          `help:"Let sessions use this host's files and shell, as the Copilot CLI does. Needs --listen unix:PATH, or authentication."`
	Retention  time.Duration `placeholder:"DURATION" help:"Delete a session this long after its last turn. Default: never."`

	Model    modelFlags     `embed:"" group:"Model"`
	Models   modelListFlags `embed:"" group:"Model"`
	Runtime  runtimeFlags   `embed:"" group:"Runtime"`
	Switches switchFlags    `embed:"" group:"Callbacks for every session"`
	Grants   grantFlags     `embed:"" group:"Grants and quotas"`
	Limits   limitFlags     `embed:"" group:"Limits"`
}

// tenant is a tenant that is ready to be opened.
type tenant struct {
	config bridge.Config
	quotas server.Quotas

	flags   tenantFlags
	section *tenantSection
	// fromFile has the flags whose values the file gave, at either level.
	fromFile settings
}

// keyFlags say where an endpoint's key is, and sourceFlags where the models are.
var (
	keyFlags    = []string{"provider-api-key-env", "provider-api-key-file"}
	sourceFlags = []string{"provider-url", "github-token-env", "github-token-file", "logged-in-user"}
)

// newTenant lays a section of the file over the top level. Open says that the daemon authenticates nobody.
func newTenant(top tenantFlags, topFromFile settings, section *tenantSection, open bool) (*tenant, error) {
	t := &tenant{flags: top, section: section, fromFile: maps.Clone(topFromFile)}
	flags := flagsOf(&t.flags)
	for _, flag := range flags {
		if !t.inherits(flag) {
			delete(t.fromFile, flag.Name)
			if err := flag.Reset(); err != nil {
				return nil, err
			}
		}
	}
	section.settings.apply(flags)
	maps.Copy(t.fromFile, section.settings)
	if err := cmp.Or(checkPositive(flags), checkConflicts(flags), t.flags.Limits.check()); err != nil {
		return nil, t.explain(err)
	}
	return t, t.explain(t.configure(open))
}

// sets reports whether the tenant's own section has any of these flags. A switch that it turns off does not count.
func (t *tenant) sets(flags ...string) bool {
	return slices.ContainsFunc(flags, func(flag string) bool {
		setting, ok := t.section.settings[flag]
		return ok && (setting.value.Kind() != reflect.Bool || setting.value.Bool())
	})
}

// inheritsKey keeps the top level's secret from an address that the tenant has chosen.
func (t *tenant) inheritsKey() bool { return !t.sets(sourceFlags...) && !t.sets(keyFlags...) }

func (t *tenant) inherits(flag *kong.Flag) bool {
	switch {
	case t.sets("runtime-url") && (flag.Name == "runtime-token-file" || isLaunchFlag(flag)):
		return false
	case slices.Contains(keyFlags, flag.Name):
		return t.inheritsKey()
	case slices.Contains(sourceFlags, flag.Name) || flag.Name == "provider-type":
		return !t.sets(sourceFlags...)
	}
	return true
}

func (t *tenant) configure(open bool) (err error) {
	f := &t.flags
	f.Model.standardVariables = t.inheritsKey()
	settings, badModel := f.Model.settings()
	pool, badRuntime := f.Runtime.poolConfig()
	if err := cmp.Or(badModel, badRuntime); err != nil {
		return err
	}
	if pool.LoggedInUser && settings.GitHubToken != "" {
		return fmt.Errorf("--logged-in-user cannot be used with %s set: each names a GitHub identity", gitHubTokenVariable)
	}
	if t.sets("runtime-url") && f.Runtime.RuntimeTokenFile == "" {
		pool.Token = "" // The variable is for the top level's runtime.
	}
	pool.HostAccess, settings.HostAccess = f.HostAccess, f.HostAccess
	settings.Rules = t.section.rules
	settings.Limits = f.Limits.limits(f.Runtime.IdleTimeout)
	// An existing runtime may have a login of its own, which only it can tell.
	settings.RuntimeLogin = pool.LoggedInUser || pool.URL != "" && settings.Provider == nil
	t.config = bridge.Config{
		Name:      t.section.name,
		Settings:  settings,
		Account:   f.Models.account(),
		Switches:  f.Switches.switches(),
		MaxLoaded: f.Runtime.MaxLoadedSessions,
		Retention: f.Retention,
		Runtime:   pool,
	}
	t.quotas, err = f.Grants.apply(&t.config, open)
	return err
}

// explain says which tenant an error is about, if the file names tenants, and where in the file.
func (t *tenant) explain(err error) error {
	if err == nil || t.section == nil || t.section.settings == nil {
		return t.fromFile.locate(err)
	}
	place, text := t.fromFile.reword(err)
	return fmt.Errorf("%s: tenant %s: %s", cmp.Or(place, t.section.node.Place()), t.section.name, text)
}

func (t *tenant) hasModel() bool {
	s := t.config.Settings
	return s.Provider != nil || s.GitHubToken != "" || s.RuntimeLogin
}
