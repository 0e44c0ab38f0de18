package proctree

import (
	"bytes"
	"os"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// executable names this very program, even after an upgrade replaced its file.
func executable() (string, error) { return "/proc/self/exe", nil }

// becomeReaper adopts orphaned descendants from now on, and returns the
// attributes with which to start the program.
func becomeReaper() (*syscall.SysProcAttr, error) {
	_ = os.WriteFile("/proc/self/comm", []byte(reaperName), 0) // or top shows "exe"
	attributes := &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	return attributes, unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
}

// children scans all processes, since not every kernel lists a task's children.
func children(parent int) []int {
	entries, _ := os.ReadDir("/proc") // the next sweep finds what this one misses
	var found []int
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil && readStat(pid).parent == parent {
			found = append(found, pid)
		}
	}
	return found
}

// running reports whether a process has a thread that can still act.
func running(pid int) bool {
	s := readStat(pid)
	return s.state != "" && (s.state != "Z" || s.threads > 1)
}

func residentBytes(pid int) int64 {
	return int64(readStat(pid).residentPages) * int64(os.Getpagesize())
}

// stat is a part of /proc/PID/stat. It is zero for a process that is gone.
type stat struct {
	state                          string
	parent, threads, residentPages int
}

func readStat(pid int) stat {
	data, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	// The second field is the command's name, which may contain anything.
	fields := strings.Fields(string(data[bytes.LastIndexByte(data, ')')+1:]))
	const first, last = 3, 24 // numbered as in proc_pid_stat(5)
	if len(fields) <= last-first {
		return stat{}
	}
	number := func(field int) int {
		n, _ := strconv.Atoi(fields[field-first])
		return n
	}
	return stat{state: fields[0], parent: number(4), threads: number(20), residentPages: number(24)}
}
