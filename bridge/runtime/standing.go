package runtime

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
	"syscall"
)

// standing lists the places in a home whose commands the runtime runs for every
// session. No parameter turns them off.
var standing = []struct {
	name, holds string
	inUse       func(content []byte) bool // nil if any file there counts
}{
	{"hooks", "hooks", nil},
	{"settings.json", "hooks", namesHooks.Match},
	{"mcp-config.json", "MCP servers", func(content []byte) bool { return !noServers.Match(content) }},
	{"installed-plugins", "plugins", nil},
	{"config.json", "plugins", namesPlugins.Match},
	{"settings.json", "plugins", namesPlugins.Match},
}

// The runtime reads these files more leniently than a JSON parser does, so the
// patterns err on the side of refusing. A key can be spelt with escapes.
var (
	namesHooks   = regexp.MustCompile(`\bhooks\b|\\u00[67]`)
	namesPlugins = regexp.MustCompile(`(installed|enabled)(P|_p)lugins["']?\s*:\s*[\[{]\s*[^\s\]}]`)
	noServers    = regexp.MustCompile(`^\s*(\{\s*("mcpServers"\s*:\s*\{\s*\}\s*)?\}\s*)?$`)
)

const maxSettings = 1 << 20

// checkStandingCommands keeps what was set up with host access from running
// without it. Once is enough, since nothing can write these files without it.
func (c PoolConfig) checkStandingCommands() error {
	if c.HostAccess {
		return nil
	}
	for _, place := range standing {
		path := c.inHome(place.name)
		switch empty, err := holdsNothing(path, place.inUse); {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			return fmt.Errorf("cannot tell whether the runtime's home has %s: %w", place.holds, err)
		case !empty:
			return fmt.Errorf("%s has %s, which the runtime would run for every session, and there is no host access: "+
				"remove them, or set --host-access", path, place.holds)
		}
	}
	return nil
}

// holdsNothing follows links, as the runtime does.
func holdsNothing(path string, inUse func([]byte) bool) (bool, error) {
	// Opening a pipe would otherwise wait for a writer.
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return false, err
	}
	defer file.Close()
	info, err := file.Stat()
	switch {
	case err != nil:
		return false, err
	case info.IsDir():
		return hasNoFile(path)
	case inUse == nil || !info.Mode().IsRegular() || info.Size() > maxSettings:
		return false, nil
	}
	content, err := io.ReadAll(file)
	return !inUse(content), err
}

func hasNoFile(dir string) (none bool, err error) {
	none = true
	err = fs.WalkDir(os.DirFS(dir), ".", func(_ string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		none = false
		return fs.SkipAll
	})
	return none, err
}
