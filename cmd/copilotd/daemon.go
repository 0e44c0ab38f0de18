package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/copilotd/copilotd/bridge"
	"github.com/copilotd/copilotd/bridge/runtime"
	"github.com/copilotd/copilotd/bridge/store"
	"github.com/copilotd/copilotd/server"
)

const (
	defaultTenant = "default"
	// stopPatience bounds an orderly stop that no second signal cuts short.
	stopPatience = 25 * time.Second
)

// daemon wires the parts together, for serve and for demo.
type daemon struct {
	dataDir string
	tenant  bridge.Config
	server  server.Config
}

// run serves for as long as while runs, then stops the parts in the opposite order. The context of while ends at the
// first signal, or if the listener fails.
func (d daemon) run(p *process, listener net.Listener, while func(context.Context) error) (err error) {
	dir, err := openDataDir(d.dataDir)
	if err != nil {
		return err
	}
	defer dir.Close()
	locator := runtime.Locator{Path: d.tenant.Runtime.Path, Progress: p.stderr}
	if d.tenant.Runtime.Path, err = locator.Find(p.stopping); err != nil {
		return err
	}
	if d.tenant.Store, err = store.OpenSQLite(p.stopping, dir.store()); err != nil {
		return fmt.Errorf("cannot open the store %s: %w", dir.store(), err)
	}
	defer func() { err = errors.Join(err, d.tenant.Store.Close()) }()

	d.tenant.Name, d.tenant.Runtime.Home = defaultTenant, dir.runtimeHome(defaultTenant)
	if d.server.Tenant, err = bridge.Open(p.stopping, d.tenant); err != nil {
		return err
	}
	err = d.serve(p, listener, while)
	ctx, cancel := context.WithTimeout(p.forced, stopPatience)
	defer cancel()
	if closeErr := d.server.Tenant.Close(ctx); ctx.Err() == nil {
		err = errors.Join(err, closeErr)
	}
	return err
}

func (d daemon) serve(p *process, listener net.Listener, while func(context.Context) error) error {
	d.server.Version, d.server.Logger = version(), d.tenant.Logger
	s, err := server.New(d.server)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(p.stopping)
	served := make(chan error)
	go func() {
		err := s.Serve(listener)
		cancel()
		served <- err
	}()
	err = while(ctx)
	s.Shutdown(p.forced)
	return errors.Join(err, <-served)
}
