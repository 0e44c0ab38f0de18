package store_test

import (
	"database/sql"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/copilotd/copilotd/bridge/store"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func openSQLite(t *testing.T, path string) store.Store {
	t.Helper()
	s, err := store.OpenSQLite(t.Context(), path)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestSQLite(t *testing.T) {
	for name, test := range suite {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := openSQLite(t, filepath.Join(t.TempDir(), "store.db"))
			defer s.Close()
			test(t, s)
		})
	}
}

func TestSQLiteKeepsAPrivateFileAtAnyPath(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "what? #1 100%.db")
	s := openSQLite(t, path)
	commit(t, s, creation(key))
	if err := s.Close(); err != nil {
		t.Fatal(err)
	}
	if s.Commit(creation(twin)) == nil {
		t.Error("a closed store took a commit")
	}
	if info, err := os.Stat(path); err != nil || info.Size() == 0 || info.Mode().Perm() != 0o600 {
		t.Errorf("the file is %v, %v", info, err)
	}
	s = openSQLite(t, path)
	defer s.Close()
	if _, err := s.Load(t.Context(), key); err != nil {
		t.Errorf("after reopening: %v", err)
	}
}

func TestSQLiteRefusesANewerFormat(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "store.db")
	if err := openSQLite(t, path).Close(); err != nil {
		t.Fatal(err)
	}
	db, err := sql.Open("sqlite", path)
	if err != nil {
		t.Fatal(err)
	}
	_, err = db.Exec(`INSERT INTO goose_db_version (version_id, is_applied) VALUES (9999, 1)`)
	if err := errors.Join(err, db.Close()); err != nil {
		t.Fatal(err)
	}
	if _, err := store.OpenSQLite(t.Context(), path); err == nil || !strings.Contains(err.Error(), "newer copilotd") {
		t.Errorf("got %v", err)
	}
}
