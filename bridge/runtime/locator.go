package runtime

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
)

const adviceOwnRuntime = "point --runtime-path at a Copilot runtime"

// Locator finds the runtime's executable. The zero value is ready to use. Each
// of its errors is one line that says what to do.
type Locator struct {
	// Path is the value of --runtime-path. A bare name is looked up in PATH.
	Path string

	// CacheDir holds installed runtimes. If empty it is $COPILOTD_CACHE_DIR, or
	// else copilotd in the user's cache directory.
	CacheDir string

	// Progress, if not nil, receives lines of text during an installation.
	Progress io.Writer
}

// Find returns the absolute path of the runtime: Path, else COPILOT_CLI_PATH,
// else the result of [Locator.Install]. A path that is given but unusable is an
// error, never a reason to run another runtime.
func (l Locator) Find(ctx context.Context) (string, error) {
	if l.Path != "" {
		return resolve("--runtime-path", l.Path)
	}
	if path := os.Getenv("COPILOT_CLI_PATH"); path != "" {
		return resolve("COPILOT_CLI_PATH", path)
	}
	return l.Install(ctx)
}

// Install returns the pinned runtime in the cache, installing it if it is
// missing. An installation appears whole or not at all, and concurrent callers,
// in any process, share one. The runtime's schemas are in ../../schemas,
// relative to the directory of the result.
func (l Locator) Install(ctx context.Context) (string, error) {
	pinned, err := pinnedRelease()
	if err != nil {
		return "", err
	}
	cache, err := l.cacheDir()
	if err != nil {
		return "", err
	}
	return newInstaller(pinned, cache, l.Progress).ensure(ctx)
}

func (l Locator) cacheDir() (string, error) {
	if dir := cmp.Or(l.CacheDir, os.Getenv("COPILOTD_CACHE_DIR")); dir != "" {
		return filepath.Abs(dir)
	}
	dir, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("no cache directory for the Copilot runtime (%w): set COPILOTD_CACHE_DIR", err)
	}
	return filepath.Join(dir, "copilotd"), nil
}

// resolve checks a path that the user gave through setting.
func resolve(setting, path string) (string, error) {
	found, err := path, error(nil)
	if isScript(path) {
		_, err = os.Stat(path)
	} else {
		found, err = exec.LookPath(path)
	}
	if err == nil {
		return filepath.Abs(found)
	}
	problem := "is not an executable file"
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, exec.ErrNotFound) {
		problem = "does not exist"
	}
	return "", fmt.Errorf("%s names %q, which %s: correct it, or leave it out to use runtime %s", setting, path, problem, Version)
}

// isScript reports whether path is an entry point that Node.js has to run.
func isScript(path string) bool { return filepath.Ext(path) == ".js" }
