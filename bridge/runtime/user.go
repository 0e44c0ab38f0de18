package runtime

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// User is an OS user, other than the daemon's, under which runtimes run. It has
// one group, and no supplementary ones.
type User struct {
	Name     string // the uid in digits, if it has no account
	UID, GID int
}

// LookupUser resolves [PoolConfig.User]. A uid needs no account. Without a gid
// the group is the account's, or else has the uid's number.
func LookupUser(spec string) (User, error) {
	name, group, hasGroup := strings.Cut(spec, ":")
	u, err := lookupAccount(name)
	if err == nil && hasGroup {
		u.GID, err = parseID(group)
	}
	switch {
	case err != nil:
		return u, fmt.Errorf("--run-as %q: %w; give the name of a user in /etc/passwd, UID or UID:GID", spec, err)
	case u.UID == 0 || u.GID == 0:
		return u, fmt.Errorf("--run-as %q: root's user or group keeps nothing from the agent; give another", spec)
	}
	return u, nil
}

func lookupAccount(name string) (User, error) {
	account, err := user.Lookup(name)
	if uid, notNumber := parseID(name); notNumber == nil {
		if account, err = user.LookupId(strconv.Itoa(uid)); err != nil {
			return User{Name: strconv.Itoa(uid), UID: uid, GID: uid}, nil //nolint:nilerr // A uid needs no account.
		}
	}
	if err != nil {
		return User{}, errors.New("there is no such user")
	}
	uid, badUID := parseID(account.Uid)
	gid, badGID := parseID(account.Gid)
	return User{Name: account.Username, UID: uid, GID: gid}, errors.Join(badUID, badGID)
}

// parseID leaves out the highest id, which system calls take for "no change".
func parseID(text string) (int, error) {
	id, err := strconv.ParseUint(text, 10, 32)
	if err != nil || id == math.MaxUint32 {
		return 0, fmt.Errorf("%q is not an id", text)
	}
	return int(id), nil
}

func (u *User) credential() *syscall.Credential {
	if u == nil {
		return nil
	}
	return &syscall.Credential{Uid: uint32(u.UID), Gid: uint32(u.GID)}
}

// checkPrivilege refuses a daemon that could not start, own and kill another
// user's processes and files.
func checkPrivilege() error {
	const needs = "--run-as needs a daemon that runs as root, on Linux with the capabilities " +
		"CHOWN, DAC_OVERRIDE, FOWNER, KILL, SETGID and SETUID"
	if uid := os.Geteuid(); uid != 0 {
		return fmt.Errorf("%s: this one runs as uid %d", needs, uid)
	}
	if missing := missingCapabilities(); len(missing) > 0 {
		return fmt.Errorf("%s: this one lacks %s", needs, strings.Join(missing, ", "))
	}
	return nil
}

// The kinds of access, as the bits of a mode's last digit.
const (
	mayRead   fs.FileMode = 4
	maySearch fs.FileMode = 1
)

// may goes by the file's mode, and knows nothing of access control lists.
func (u *User) may(access fs.FileMode, info fs.FileInfo) bool {
	mode := info.Mode().Perm()
	switch uid, gid := owner(info); {
	case uid == u.UID:
		mode >>= 6
	case gid == u.GID:
		mode >>= 3
	}
	return mode&access == access
}

// obstacle returns what keeps the user from an absolute path: the path itself or
// a directory above it. It returns "" if nothing does.
func (u *User) obstacle(path string, access fs.FileMode) string {
	for _, step := range stepsTo(path) {
		if info, err := os.Stat(step); err != nil || !u.may(maySearch, info) {
			return step
		}
	}
	if info, err := os.Stat(path); err != nil || !u.may(access, info) {
		return path
	}
	return ""
}

// stepsTo lists the directories above an absolute path, as it is spelt and as its
// symbolic links lead.
func stepsTo(path string) []string {
	steps := above(path)
	if resolved, err := filepath.EvalSymlinks(path); err == nil && resolved != path {
		steps = append(steps, above(resolved)...)
	}
	return steps
}

func above(path string) []string {
	parent := filepath.Dir(path)
	if parent == path {
		return nil
	}
	return append(above(parent), parent)
}

func owner(info fs.FileInfo) (uid, gid int) {
	stat := info.Sys().(*syscall.Stat_t)
	return int(stat.Uid), int(stat.Gid)
}
