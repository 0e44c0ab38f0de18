package runtime

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
)

// lending keeps the pools that share a data directory from making one copy twice.
var lending sync.Mutex

// executable returns a path at which the pool's user can run the runtime. An
// installed runtime is usually in root's cache, out of reach. It then gets a copy
// in the data directory, which the user cannot change.
func (c PoolConfig) executable() (string, error) {
	if c.user == nil {
		return c.Path, nil
	}
	obstacle := c.user.obstacle(c.Path, mayRead)
	if obstacle == "" {
		return c.Path, nil
	}
	installed := filepath.Dir(filepath.Dir(filepath.Dir(c.Path)))
	if c.DataDir == "" || (release{platform: "*"}).executable(installed) != c.Path {
		return "", fmt.Errorf("--run-as %s: that user cannot run %s, for lack of access to %s: "+
			"put the runtime where every user can read it", c.User, c.Path, obstacle)
	}
	path, err := lend(installed, c.Path, filepath.Join(c.DataDir, "runtime"))
	if err != nil {
		return "", fmt.Errorf("--run-as %s: cannot copy the runtime to where that user can run it: %w", c.User, err)
	}
	return path, nil
}

// lend returns the executable in a copy of an installation, made if need be.
func lend(installed, executable, shelf string) (string, error) {
	lending.Lock()
	defer lending.Unlock()
	info, err := os.Stat(executable)
	if err != nil {
		return "", err
	}
	mark := sha256.Sum256(fmt.Append(nil, executable, info.Size(), info.ModTime().UnixNano()))
	dir := filepath.Join(shelf, fmt.Sprintf("%s-%x", filepath.Base(installed), mark[:4]))
	path := filepath.Join(dir, executable[len(installed):])
	if isDir(dir) {
		return path, nil
	}
	staging := dir + ".partial"
	if err := errors.Join(os.MkdirAll(shelf, 0o700), allowSearch(shelf), allowSearch(filepath.Dir(shelf)), os.RemoveAll(staging)); err != nil {
		return "", err
	}
	defer os.RemoveAll(staging)
	if err := mirror(installed, staging); err != nil {
		return "", err
	}
	return path, publish(staging, dir)
}

// mirror makes a tree that everyone can read and only root can change, whatever
// the umask. It links the files that are so already, where the disk allows.
func mirror(from, to string) error {
	return fs.WalkDir(os.DirFS(from), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		source, target := filepath.Join(from, name), filepath.Join(to, name)
		if entry.IsDir() {
			return errors.Join(os.Mkdir(target, 0o755), os.Chmod(target, 0o755))
		}
		info, err := os.Lstat(source)
		if err != nil {
			return err
		}
		if uid, _ := owner(info); uid == 0 && (info.Mode() == 0o644 || info.Mode() == 0o755) && os.Link(source, target) == nil {
			return nil
		}
		file, err := os.Open(source)
		if err != nil {
			return err
		}
		defer file.Close()
		return errors.Join(writeExecutable(target, file), os.Chmod(target, 0o755))
	})
}
