package statedir

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

// The first line of a log that needs mending is all that stays of it.
const (
	sound  = `{"type":"session.shutdown","id":"1","data":{}}` + "\n"
	broken = sound + `{"type":"assistant.message","id":"2","data":{}}` + "\n"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func withLog(t *testing.T, content string) (dir Dir, log string) {
	t.Helper()
	dir = Of(t.TempDir(), "s")
	log = filepath.Join(dir.home, dir.log())
	must(t, os.MkdirAll(filepath.Dir(log), 0o700))
	must(t, os.WriteFile(log, []byte(content), 0o600))
	return dir, log
}

func wantContent(t *testing.T, path, want string) {
	t.Helper()
	if got, err := os.ReadFile(path); err != nil || string(got) != want {
		t.Errorf("%s holds %q (%v), want %q", path, got, err, want)
	}
}

func TestLinksDoNotLeadOutOfTheHome(t *testing.T) {
	for _, linked := range []string{"session-state", "session-state/s", "session-state/s/" + LogName} {
		t.Run(linked, func(t *testing.T) {
			dir, _ := withLog(t, broken)
			neighbour, theirs := withLog(t, broken)
			must(t, os.RemoveAll(filepath.Join(dir.home, linked)))
			must(t, os.Symlink(filepath.Join(neighbour.home, linked), filepath.Join(dir.home, linked)))
			if found, err := dir.HasLog(); found || err == nil {
				t.Errorf("HasLog gives %v, %v; want an error", found, err)
			}
			if dir.Mend() == nil {
				t.Error("Mend has read through the link")
			}
			if err := dir.Remove(); (err != nil) != (linked == "session-state") {
				t.Errorf("Remove gives %v", err)
			}
			wantContent(t, theirs, broken)
		})
	}
}

func TestMendWritesANewFile(t *testing.T) {
	for name, link := range map[string]func(string, string) error{"symbolic": os.Symlink, "hard": os.Link} {
		t.Run(name, func(t *testing.T) {
			dir, log := withLog(t, broken)
			_, theirs := withLog(t, "theirs")
			must(t, link(theirs, log+".mended"))
			must(t, dir.Mend())
			wantContent(t, log, sound)
			wantContent(t, theirs, "theirs")
		})
	}
}

func TestMendRefusesWhatIsNoLog(t *testing.T) {
	dir, log := withLog(t, broken)
	must(t, os.Truncate(log, maxLog+1))
	if dir.Mend() == nil {
		t.Error("a log beyond the limit was read")
	}
	must(t, os.Remove(log))
	must(t, syscall.Mkfifo(log, 0o600))
	if dir.Mend() == nil {
		t.Error("a pipe was read")
	}
}

func TestMendKeepsOwnerAndMode(t *testing.T) {
	dir, log := withLog(t, broken)
	must(t, os.Chmod(log, 0o640))
	if os.Geteuid() == 0 {
		must(t, os.Chown(log, 61001, 61002))
	}
	var before, after syscall.Stat_t
	must(t, syscall.Stat(log, &before))
	must(t, dir.Mend())
	wantContent(t, log, sound)
	must(t, syscall.Stat(log, &after))
	if after.Uid != before.Uid || after.Gid != before.Gid || after.Mode != before.Mode {
		t.Errorf("the log is %d:%d %o, and was %d:%d %o", after.Uid, after.Gid, after.Mode, before.Uid, before.Gid, before.Mode)
	}
}
