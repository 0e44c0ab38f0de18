package runtime

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// This file prepares the disk for a runtime that runs as another user. That user
// can plant anything in its home, so the daemon works there only through os.Root.

// checkWayHome makes the home reachable by its user, as far as the directories on
// the way are the daemon's own, and refuses one that anyone but root could swap
// for a link.
func (c PoolConfig) checkWayHome() error {
	for _, step := range above(c.Home) {
		if c.inDataDir(step) {
			if err := allowSearch(step); err != nil {
				return err
			}
		}
	}
	parent := filepath.Dir(c.Home)
	for _, step := range stepsTo(c.Home) {
		info, err := os.Stat(step)
		if err != nil {
			return err
		}
		uid, _ := owner(info)
		// In a sticky directory, such as /tmp, only an entry's owner can rename it.
		guarded := info.Mode()&fs.ModeSticky != 0 && step != parent
		switch {
		case uid != 0 || info.Mode()&0o022 != 0 && !guarded:
			return fmt.Errorf("users other than root can change %s", step)
		case !c.user.may(maySearch, info):
			return fmt.Errorf("that user cannot enter %s", step)
		}
	}
	return nil
}

func (c PoolConfig) inDataDir(path string) bool {
	return c.DataDir != "" && strings.HasPrefix(path+"/", c.DataDir+"/")
}

// allowSearch lets anyone pass through a directory, without listing it.
func allowSearch(dir string) error {
	info, err := os.Stat(dir)
	if err != nil {
		return err
	}
	return os.Chmod(dir, info.Mode()|0o011)
}

// checkPrivate refuses to go on while the user can read a secret of the daemon's.
func (c PoolConfig) checkPrivate() error {
	for _, path := range c.Private {
		if path, err := filepath.Abs(path); err == nil && c.user.obstacle(path, mayRead) == "" {
			return fmt.Errorf("--run-as %s: that user can read %s; leave it to root alone, with mode 0600", c.User, path)
		}
	}
	return nil
}

// checkHandOver keeps a mistyped --runtime-home from giving away a directory.
func (c PoolConfig) checkHandOver() error {
	info, err := os.Lstat(c.Home)
	if err != nil {
		return err
	}
	if !info.IsDir() {
		return errors.New("it is a symbolic link")
	}
	if uid, _ := owner(info); uid == c.user.UID || c.inDataDir(filepath.Dir(c.Home)) {
		return nil
	}
	entries, err := os.ReadDir(c.Home)
	for _, entry := range entries {
		if entry.Name() != lockName {
			return errors.New("it is another user's, and not empty")
		}
	}
	return err
}

// settleOwner also takes a home back from a user whom the tenant no longer has.
func (c PoolConfig) settleOwner(home *os.Root) error {
	if c.user != nil {
		return c.user.handOver(home)
	}
	info, err := home.Stat(".")
	if err != nil {
		return err
	}
	if uid, _ := owner(info); uid == 0 || os.Geteuid() != 0 || !c.inDataDir(filepath.Dir(c.Home)) {
		return nil
	}
	return new(User).handOver(home)
}

// handOver gives the user a home, with whatever an earlier user has left in it.
// The top comes last, so that an interrupted walk is made again.
func (u *User) handOver(home *os.Root) error {
	info, err := home.Stat(".")
	if err != nil {
		return err
	}
	if uid, gid := owner(info); uid != u.UID || gid != u.GID {
		err = fs.WalkDir(home.FS(), ".", func(path string, entry fs.DirEntry, err error) error {
			if err != nil || path == "." || isLinkedElsewhere(entry) {
				return err
			}
			return home.Lchown(path, u.UID, u.GID)
		})
	}
	if err != nil {
		return err
	}
	return errors.Join(home.Chmod(".", 0o700), home.Lchown(".", u.UID, u.GID))
}

// takeDir gives the user a directory of its home, and nothing else of that name.
func (u *User) takeDir(home *os.Root, name string) error {
	if info, err := home.Lstat(name); err != nil || !info.IsDir() {
		return err
	}
	return home.Lchown(name, u.UID, u.GID)
}

// isLinkedElsewhere reports whether a file may have a name outside the home too.
func isLinkedElsewhere(entry fs.DirEntry) bool {
	info, err := entry.Info()
	return err != nil || !info.IsDir() && info.Sys().(*syscall.Stat_t).Nlink > 1
}
