package main

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strings"

	"github.com/copilotd/copilotd/bridge/runtime"
)

// checkSeparation refuses tenants that could reach each other's files, runtimes or keys.
func checkSeparation(tenants []*tenant, dataDir string) error {
	for _, t := range tenants {
		for _, other := range tenants {
			if t == other {
				continue
			}
			err := cmp.Or(t.checkCompany(), t.checkRuntime(other), t.checkPaths(other, dataDir), t.checkVariables(other))
			if err != nil {
				return t.explain(err)
			}
		}
	}
	return nil
}

// checkCompany refuses what only a daemon's one tenant may have.
func (t *tenant) checkCompany() error {
	switch pool := t.config.Runtime; {
	case pool.Transport == runtime.TransportInProcess:
		return errors.New("--runtime-transport inprocess shares the daemon's memory, so it serves one tenant only")
	case pool.HostAccess && pool.User == "":
		return errors.New("--host-access beside other tenants needs an OS user of the tenant's own: set run_as")
	}
	return nil
}

func (t *tenant) checkRuntime(other *tenant) error {
	switch mine, theirs := t.config.Runtime, other.config.Runtime; {
	case mine.URL != "" && runtimeAddress(mine.URL) == runtimeAddress(theirs.URL):
		return fmt.Errorf("--runtime-url is also that of tenant %s, and a runtime serves one tenant only", other.config.Name)
	case mine.URL != "" && mine.Token == "" && theirs.HostAccess:
		return fmt.Errorf("--runtime-url has no token, so the agent of tenant %s, which has host access, could connect to it: "+
			"give that runtime a token, and set runtime_token_file", other.config.Name)
	case sameUser(mine.User, theirs.User):
		return fmt.Errorf("--run-as is also the user of tenant %s: give each its own", other.config.Name)
	case mine.LoggedInUser && theirs.LoggedInUser && mine.User == "" && theirs.User == "":
		return fmt.Errorf("--logged-in-user would share a home directory with tenant %s: give them GitHub tokens", other.config.Name)
	}
	return nil
}

func sameUser(a, b string) bool {
	one, badOne := runtime.LookupUser(a)
	other, badOther := runtime.LookupUser(b)
	return a != "" && b != "" && badOne == nil && badOther == nil && one.UID == other.UID
}

// runtimeAddress is the same for the ways to write one address. It cannot tell that two names are one host.
func runtimeAddress(url string) string {
	if _, rest, ok := strings.Cut(url, "://"); ok {
		url = rest
	}
	host, port, err := net.SplitHostPort(strings.ToLower(strings.TrimSuffix(url, "/")))
	if err != nil {
		port = url
	}
	if isLoopback(host) {
		host = ""
	}
	return net.JoinHostPort(host, strings.TrimLeft(port, "0"))
}

// ownedPath is a place that a tenant's runtime writes to.
type ownedPath struct{ flag, path string }

func (t *tenant) paths(dataDir string) (paths []ownedPath) {
	for _, p := range []ownedPath{
		{"--runtime-home", cmp.Or(t.config.Runtime.Home, runtimeHome(dataDir, t.config.Name))},
		{"--runtime-work-dir", t.config.Runtime.WorkDir},
		{"--runtime-otel-file", t.flags.Runtime.Launch.RuntimeOtelFile},
	} {
		if p.path != "" {
			paths = append(paths, ownedPath{p.flag, realPath(p.path)})
		}
	}
	return paths
}

func (t *tenant) checkPaths(other *tenant, dataDir string) error {
	for _, mine := range t.paths(dataDir) {
		for _, theirs := range other.paths(dataDir) {
			if below, err := filepath.Rel(mine.path, theirs.path); err == nil && filepath.IsLocal(below) {
				return fmt.Errorf("%s covers %s, which tenant %s uses: give each its own", mine.flag, theirs.path, other.config.Name)
			}
		}
	}
	return nil
}

// realPath follows the symbolic links in as much of a path as exists.
func realPath(path string) string {
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	if parent := filepath.Dir(path); parent != path {
		return filepath.Join(realPath(parent), filepath.Base(path))
	}
	return path
}

func (t *tenant) checkVariables(other *tenant) error {
	variable := other.flags.Model.variable()
	if variable != "" && variable != t.flags.Model.variable() && slices.Contains(t.flags.Runtime.Launch.RuntimeEnv, variable) {
		return fmt.Errorf("--runtime-env %s would hand it the key of tenant %s", variable, other.config.Name)
	}
	return nil
}
