package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
)

// dataDir is the directory of the store and of each tenant's runtime home. One daemon holds it at a time.
type dataDir struct {
	path string
	lock *flock.Flock
}

func openDataDir(path string) (*dataDir, error) {
	path, err := resolveDataDir(path)
	if err != nil {
		return nil, err
	}
	d := &dataDir{path: path, lock: flock.New(filepath.Join(path, "lock"))}
	var locked bool
	if err = os.MkdirAll(path, 0o700); err == nil {
		locked, err = d.lock.TryLock()
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("cannot use the data directory: %w; choose another with --data-dir", err)
	case !locked:
		return nil, fmt.Errorf("the data directory %s is held by another copilotd: stop it, or choose another with --data-dir", path)
	}
	return d, nil
}

func resolveDataDir(path string) (string, error) {
	if path != "" {
		return filepath.Abs(path)
	}
	if state := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(state) {
		return filepath.Join(state, "copilotd"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", errors.New("there is no home directory to keep data in: choose a place with --data-dir")
	}
	return filepath.Join(home, ".local", "state", "copilotd"), nil
}

func (d *dataDir) store() string { return filepath.Join(d.path, "copilotd.db") }

func (d *dataDir) secretKey() string { return filepath.Join(d.path, "secret.key") }

func (d *dataDir) secretCheck() string { return filepath.Join(d.path, "secret.check") }

func runtimeHome(dataDir, tenant string) string { return filepath.Join(dataDir, "tenants", tenant) }

func (d *dataDir) Close() error { return d.lock.Close() }
