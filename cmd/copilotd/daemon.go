package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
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
	dataDir       string
	secretKeyFile string
	tenant        bridge.Config
	quotas        server.Quotas
	server        server.Config
}

// run serves for as long as while runs, then stops the parts in the opposite order. The context of while ends at the
// first signal, or if the listener fails.
func (d daemon) run(p *process, listener net.Listener, while func(context.Context) error) (err error) {
	dir, err := openDataDir(d.dataDir)
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := locateRuntime(p, &d.tenant.Runtime, dir); err != nil {
		return err
	}
	if d.tenant.Store, err = openStore(p.stopping, dir, d.secretKeyFile); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.tenant.Store.Close()) }()

	d.tenant.Name = defaultTenant
	tenant, err := bridge.Open(p.stopping, d.tenant)
	if err != nil {
		return err
	}
	d.server.Tenants = map[string]*server.Tenant{defaultTenant: {Tenant: tenant, Quotas: d.quotas}}
	d.server.Authenticator = server.Anyone(defaultTenant)
	err = d.serve(p, listener, while)
	ctx, cancel := context.WithTimeout(p.forced, stopPatience)
	defer cancel()
	if closeErr := tenant.Close(ctx); ctx.Err() == nil {
		err = errors.Join(err, closeErr)
	}
	return err
}

func openStore(ctx context.Context, dir *dataDir, keyFile string) (store.Store, error) {
	key, err := openSecretKey(dir, keyFile)
	if err != nil {
		return nil, err
	}
	plain, err := store.OpenSQLite(ctx, dir.store())
	if err != nil {
		return nil, fmt.Errorf("cannot open the store %s: %w", dir.store(), err)
	}
	sealed, err := store.Sealed(plain, key)
	if err != nil {
		return nil, errors.Join(err, plain.Close())
	}
	return sealed, nil
}

// locateRuntime settles the runtime's home, and finds or installs its executable if the daemon has to start it.
func locateRuntime(p *process, config *runtime.PoolConfig, dir *dataDir) (err error) {
	if config.Home, err = filepath.Abs(cmp.Or(config.Home, dir.runtimeHome(defaultTenant))); err != nil || config.URL != "" {
		return err
	}
	config.Path, err = runtime.Locator{Path: config.Path, Progress: p.stderr}.Find(p.stopping)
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
