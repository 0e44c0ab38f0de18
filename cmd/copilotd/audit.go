package main

import (
	"fmt"
	"log/slog"
	"os"

	"golang.org/x/sys/unix"
)

type auditFlags struct {
	AuditLog string `placeholder:"FILE" help:"Append a JSON line to this file for each change that a caller makes. Default: off."`
}

// open returns a nil logger if there is to be no audit log.
func (f auditFlags) open() (logger *slog.Logger, closeFile func() error, err error) {
	if f.AuditLog == "" {
		return nil, func() error { return nil }, nil
	}
	file, err := openToAppend(f.AuditLog)
	if err != nil {
		return nil, nil, fmt.Errorf("--audit-log: %w", err)
	}
	return slog.New(slog.NewJSONHandler(file, nil)), file.Close, nil
}

// openToAppend does not open /dev/stdout, which Linux refuses if it is a socket, as it is under systemd. It takes a copy
// of the descriptor, since a broken pipe on the original would end the process.
func openToAppend(path string) (*os.File, error) {
	if path != "/dev/stdout" {
		return os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	}
	fd, err := unix.FcntlInt(uintptr(unix.Stdout), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), path), nil
}
