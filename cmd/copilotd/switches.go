package main

import "github.com/copilotd/copilotd/bridge"

// switchFlags turn on the callbacks that apply to every session. The fields are those of bridge.Switches.
type switchFlags struct {
	ClientFiles        bool `help:"Keep sessions' files with the clients that handle FILE callbacks, not in the runtime's home."`
	ClientSQLite       bool `name:"client-sqlite" help:"Those clients also run each session's SQLite database, which the sql tool needs."`
	ClientModelTraffic bool `help:"Have clients carry every request to a model, keys included, as MODEL_TRAFFIC callbacks."`
	GitHubTelemetry    bool `name:"github-telemetry" help:"Give clients the runtime's GitHub telemetry, as TELEMETRY callbacks."`
	ExtensionLaunch    bool `help:"Ask clients how to start each extension, by EXTENSION_LAUNCH callbacks. Needs --host-access."`
}

func (f switchFlags) switches() bridge.Switches { return bridge.Switches(f) }
