package main

import (
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

func main() {
	schemas := flag.String("schemas", "", "the runtime's schemas `directory`")
	out := flag.String("out", "", "the root `directory` of the proto files")
	lockPath := flag.String("lock", "runtime.lock", "the lock `file`")
	flag.Parse()
	if *schemas == "" || *out == "" || flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	if err := run(*schemas, *out, *lockPath, runtimeRules); err != nil {
		fmt.Fprintln(os.Stderr, "protogen:", err)
		os.Exit(1)
	}
}

// run writes nothing unless every stage succeeds.
func run(schemas, out, lockPath string, r rules) error {
	cat, err := loadCatalog(os.DirFS(schemas))
	if err != nil {
		return fmt.Errorf("schemas in %s: %w", schemas, err)
	}
	locked, err := readLock(lockPath)
	if err != nil {
		return err
	}
	if err := locked.update(cat, r); err != nil {
		return err
	}
	dir := filepath.Join(out, "copilotd", "runtime", "v1")
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	for _, file := range []string{eventsFile, typesFile} {
		if err := os.WriteFile(filepath.Join(dir, file+".proto"), render(locked, file), 0o644); err != nil {
			return err
		}
	}
	return os.WriteFile(lockPath, locked.encode(), 0o644)
}

// readLock insists that the file exists, since a mistyped path would otherwise
// renumber everything.
func readLock(path string) (lock, error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w; to number from scratch, create it empty", err)
	}
	if err != nil {
		return nil, err
	}
	l, err := parseLock(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return l, nil
}
