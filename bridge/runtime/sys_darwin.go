package runtime

import (
	"io/fs"
	"syscall"
	"time"
)

func missingCapabilities() []string { return nil }

// conceal has no means here: ps shows a process's environment to its own user.
func conceal() error { return nil }

func changedAt(info fs.FileInfo) time.Time {
	return time.Unix(info.Sys().(*syscall.Stat_t).Ctimespec.Unix())
}
