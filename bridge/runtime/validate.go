package runtime

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// reserved lists the arguments and variables that would take a runtime out of
// the pool's hands, each with what to use in its place.
var reserved = map[string]string{
	"--stdio":                "--runtime-transport",
	"--port":                 "--runtime-transport",
	"--session-idle-timeout": "--idle-timeout",
	"COPILOT_HOME":           "--runtime-home",
	TokenVariable:            "--runtime-transport tcp, which makes its own token,",
}

// logLevels is checked here because the runtime takes any word in silence.
var logLevels = []string{"none", "error", "warning", "info", "debug", "all"}

// Validate reports, in one line, the first setting that cannot work. [NewPool]
// calls it too, but Validate needs neither Path nor Home, so it can come before
// an installation.
func (c PoolConfig) Validate() error {
	if c.SessionsPerProcess < 0 || c.MaxIsolated < 0 || c.MaxMemory < 0 || c.PingTimeout < 0 || c.IdleTimeout < 0 {
		return errors.New("a limit of the runtime pool is negative: give a positive one, or 0 for the default")
	}
	if c.LogLevel != "" && !slices.Contains(logLevels, c.LogLevel) {
		return fmt.Errorf("--runtime-log-level must be one of %s", strings.Join(logLevels, ", "))
	}
	return cmp.Or(c.checkUser(), c.checkTransport(), c.checkExtras(), c.checkDirectories())
}

func (c PoolConfig) checkUser() error {
	switch {
	case c.User == "":
		return nil
	case c.single():
		return errors.New("--run-as needs a runtime that is a child process: use --runtime-transport stdio or tcp")
	}
	_, err := LookupUser(c.User)
	return cmp.Or(err, checkPrivilege())
}

func (c PoolConfig) checkTransport() error {
	switch {
	case c.existing():
		_, err := parseAddress(c.URL)
		return err
	case c.Transport == TransportInProcess:
		return errNoInProcess
	case c.Transport == "" || c.Transport == TransportStdio || c.Transport == TransportTCP:
		return nil
	default:
		return fmt.Errorf("--runtime-transport must be %s, %s or %s", TransportStdio, TransportTCP, TransportInProcess)
	}
}

func (c PoolConfig) checkExtras() error {
	for i, entry := range c.Env {
		if strings.IndexByte(entry, '=') < 1 {
			return fmt.Errorf("entry %d of the runtime's environment is not of the form KEY=VALUE", i+1)
		}
	}
	for _, entry := range slices.Concat(c.Args, c.Env) {
		name, _, _ := strings.Cut(entry, "=")
		if instead := reserved[name]; instead != "" {
			return fmt.Errorf("%s cannot be passed to the runtime: use %s instead", name, instead)
		}
	}
	return nil
}

func (c PoolConfig) checkDirectories() error {
	if c.WorkDir != "" && !isDir(c.WorkDir) {
		return fmt.Errorf("--runtime-work-dir %s is not a directory", c.WorkDir)
	}
	for _, dir := range c.PluginDirs {
		if !filepath.IsAbs(dir) {
			return fmt.Errorf("--builtin-plugin-dir %s is not an absolute path", dir)
		}
		if !c.existing() && !isDir(dir) {
			return fmt.Errorf("--builtin-plugin-dir %s is not a directory", dir)
		}
	}
	return nil
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}
