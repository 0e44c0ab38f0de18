package main

import (
	"fmt"
	"log/slog"
	"os"
)

type auditFlags struct {
	AuditLog string `placeholder:"FILE" help:"Append a JSON line to this file for each change that a caller makes. Default: off."`
}

// open returns a nil logger if there is to be no audit log.
func (f auditFlags) open() (logger *slog.Logger, closeFile func() error, err error) {
	if f.AuditLog == "" {
		return nil, func() error { return nil }, nil
	}
	file, err := os.OpenFile(f.AuditLog, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return nil, nil, fmt.Errorf("--audit-log: %w", err)
	}
	return slog.New(slog.NewJSONHandler(file, nil)), file.Close, nil
}
