package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/alecthomas/kong"

	"github.com/copilotd/copilotd/bridge"
	"github.com/copilotd/copilotd/bridge/runtime"
	"github.com/copilotd/copilotd/server"
)

type serveCommand struct {
	Listen        string        `default:"127.0.0.1:50051" help:"Where to serve gRPC: a loopback HOST:PORT, or unix:PATH."`
	DataDir       string        `placeholder:"DIR" help:"Where sessions are kept. Default: copilotd in XDG_STATE_HOME or ~/.local/state."`
	SecretKeyFile string        `placeholder:"FILE" help:"File with the key that encrypts stored secrets, 32 bytes as hex. Default: secret.key in --data-dir, made if need be."`
	HostAccess    bool          `help:"Let sessions use this host's files and shell, as the Copilot CLI does. Needs --listen unix:PATH."`
	Retention     time.Duration `placeholder:"DURATION" help:"Delete a session this long after its last turn. Default: never."`
	PprofListen   string        `placeholder:"ADDR" help:"Serve Go's profiles on this loopback address. Default: off."`

	Model    modelFlags     `embed:"" group:"Model"`
	Models   modelListFlags `embed:"" group:"Model"`
	Runtime  runtimeFlags   `embed:"" group:"Runtime"`
	Switches switchFlags    `embed:"" group:"Callbacks for every session"`
	Limits   limitFlags     `embed:"" group:"Limits"`
	Grants   grantFlags     `embed:"" group:"Grants and quotas"`
	Log      logFlags       `embed:"" group:"Log"`
	Audit    auditFlags     `embed:"" group:"Log"`
}

func (c *serveCommand) Validate(parsed *kong.Context) error {
	if c.Limits.MaxJSONDepth > maxJSONDepth {
		return fmt.Errorf("--max-json-depth can be at most %d: the runtime parses nothing deeper", maxJSONDepth)
	}
	if c.Runtime.Launch.LoggedInUser && c.Model.ProviderURL == "" && os.Getenv(gitHubTokenVariable) != "" {
		return fmt.Errorf("--logged-in-user cannot be used with %s set: each names a GitHub identity", gitHubTokenVariable)
	}
	return cmp.Or(checkPositive(parsed.Flags()), checkConflicts(parsed.Flags()), checkHostAccess(c.HostAccess, c.Listen))
}

func (c *serveCommand) Run(p *process) error {
	config, err := c.tenantConfig()
	if err != nil {
		return err
	}
	quotas, err := c.Grants.apply(&config, true)
	if err != nil {
		return err
	}
	config.Logger = c.Log.logger(p.stderr)
	audit, closeAudit, err := c.Audit.open()
	if err != nil {
		return err
	}
	defer closeAudit() //nolint:errcheck // Each line was written by itself.
	listener, err := listen("--listen", c.address())
	if err != nil {
		return err
	}
	defer listener.Close()
	if c.PprofListen != "" {
		stop, err := servePprof(c.PprofListen, config.Logger)
		if err != nil {
			return err
		}
		defer stop()
	}
	d := daemon{
		dataDir:       c.DataDir,
		secretKeyFile: c.SecretKeyFile,
		tenant:        config,
		quotas:        quotas,
		server:        server.Config{Audit: audit, Heartbeat: c.Limits.Heartbeat, MaxRequestBytes: int(c.Limits.MaxRequestSize)},
	}
	return d.run(p, listener, func(ctx context.Context) error {
		config.Logger.Info("listening", "address", target(listener), "version", version())
		if config.Settings.Provider == nil && config.Settings.GitHubToken == "" && !config.Settings.RuntimeLogin {
			config.Logger.Warn("no model is configured, so a session must bring its own: set --provider-url and --model, or " + gitHubTokenVariable)
		}
		<-ctx.Done()
		config.Logger.Info("stopping; a second signal forces it")
		return nil
	})
}

// address is --listen. A runtime in this process moves it to another directory, where a relative path would not lead to
// the socket that has to be removed at the end.
func (c *serveCommand) address() string {
	path, ok := socketPath(c.Listen)
	if !ok || c.Runtime.Launch.RuntimeTransport != runtime.TransportInProcess || !namesFile(path) {
		return c.Listen
	}
	if absolute, err := filepath.Abs(path); err == nil {
		return "unix:" + absolute
	}
	return c.Listen
}

func (c *serveCommand) tenantConfig() (bridge.Config, error) {
	settings, badModel := c.Model.settings()
	pool, badRuntime := c.Runtime.poolConfig()
	pool.HostAccess, settings.HostAccess = c.HostAccess, c.HostAccess
	settings.Limits = c.Limits.limits(c.Runtime.IdleTimeout)
	// An existing runtime may have a login of its own, which only it can tell.
	settings.RuntimeLogin = pool.LoggedInUser || pool.URL != "" && settings.Provider == nil
	return bridge.Config{
		Settings:  settings,
		Account:   c.Models.account(),
		Switches:  c.Switches.switches(),
		MaxLoaded: c.Runtime.MaxLoadedSessions,
		Retention: c.Retention,
		Runtime:   pool,
	}, cmp.Or(badModel, badRuntime)
}
