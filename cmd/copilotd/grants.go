package main

import (
	"github.com/copilotd/copilotd/bridge"
	"github.com/copilotd/copilotd/server"
)

// grantFlags say what a tenant's callers may reach, and how much they may use.
type grantFlags struct {
	MaxStreams     int     `placeholder:"N" help:"Streams that may be open. Default: no limit."`
	MaxRequestRate float64 `placeholder:"N" help:"Requests a second, commands on streams included. Default: no limit."`
}

// apply comes after the rest of the configuration is set. Open says that the daemon authenticates nobody.
func (f grantFlags) apply(_ *bridge.Config, _ bool) (server.Quotas, error) {
	return server.Quotas{Streams: f.MaxStreams, Rate: f.MaxRequestRate}, nil
}
