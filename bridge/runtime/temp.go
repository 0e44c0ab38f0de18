package runtime

import (
	"context"
	"io/fs"
	"os"
	"slices"
	"time"
)

const (
	// tempAge is generous, since a session's history can point to a tool's output
	// that the runtime has put in the temp directory.
	tempAge       = 7 * 24 * time.Hour
	sweepInterval = time.Hour
)

// keepTempClean sweeps the temp directory now and then, until ctx ends.
func (c PoolConfig) keepTempClean(ctx context.Context) {
	for ctx.Err() == nil {
		if err := sweepTemp(ctx, c.Home, time.Now().Add(-tempAge)); err != nil {
			c.Logger.Warn("cannot clean the runtime's temp directory", "error", err)
		}
		select {
		case <-ctx.Done():
		case <-time.After(sweepInterval):
		}
	}
}

// sweepTemp removes the files, links and empty directories that last changed
// before cutoff. Sockets and pipes may be in use however old they are.
func sweepTemp(ctx context.Context, home string, cutoff time.Time) error {
	root, err := os.OpenRoot(home)
	if err != nil {
		return err
	}
	defer root.Close()
	// A link would lead the sweep to the sessions' files.
	if info, err := root.Lstat(tempName); err != nil || !info.IsDir() {
		return err
	}
	var old []string
	err = fs.WalkDir(root.FS(), tempName, func(path string, entry fs.DirEntry, err error) error {
		if ctx.Err() != nil {
			return fs.SkipAll
		}
		if err == nil && path != tempName && entry.Type()&(fs.ModeSocket|fs.ModeNamedPipe) == 0 {
			if info, err := entry.Info(); err == nil && changedAt(info).Before(cutoff) {
				old = append(old, path)
			}
		}
		return nil // what cannot be read has just gone, or waits for the next sweep
	})
	for _, path := range slices.Backward(old) {
		_ = root.Remove(path) // a directory with something newer in it stays
	}
	return err
}
