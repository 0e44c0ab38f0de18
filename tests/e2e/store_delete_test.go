package e2e_test

import (
	"bytes"
	"crypto/rand"
	"database/sql"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	_ "modernc.org/sqlite"

	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
	"github.com/copilotd/copilotd/tests/harness"
)

const reasonSessionNotFound = v1.ErrorReason_ERROR_REASON_SESSION_NOT_FOUND

func (p *puppet) deleteSession(sessionID string) harness.Result[*v1.DeleteSessionResponse] {
	return harness.Try(p.Client.DeleteSession(harness.Context(p.t), &v1.DeleteSessionRequest{SessionId: sessionID}))
}

func (p *puppet) storePath() string { return filepath.Join(p.DataDir, "copilotd.db") }

func (p *puppet) openStore() *sql.DB {
	p.t.Helper()
	db := harness.Try(sql.Open("sqlite", "file:"+p.storePath()+"?mode=rw&_txlock=immediate&_pragma=busy_timeout(60000)")).Must(p.t)
	p.t.Cleanup(func() { _ = db.Close() })
	return db
}

// tablesWithRows leaves out the tables that belong to no session.
func (p *puppet) tablesWithRows() (tables []string) {
	p.t.Helper()
	db := p.openStore()
	ask := func(query string) (answer string) {
		if err := db.QueryRow(query).Scan(&answer); err != nil {
			p.t.Fatal(err)
		}
		return answer
	}
	for table := range strings.FieldsSeq(ask(`SELECT group_concat(name, ' ') FROM sqlite_schema
		WHERE type = 'table' AND name NOT IN ('sequence_floor', 'goose_db_version', 'sqlite_sequence')`)) {
		if ask("SELECT count(*) FROM "+table) != "0" {
			tables = append(tables, table)
		}
	}
	return tables
}

// filesWith returns what in the data directory has a text in its path or, if deep, in its content.
func (p *puppet) filesWith(text string, deep bool) (paths []string) {
	// Files come and go during the walk, and one that has gone holds nothing.
	_ = filepath.WalkDir(p.DataDir, func(path string, entry fs.DirEntry, _ error) error {
		var content []byte
		if deep && entry != nil && entry.Type().IsRegular() {
			content, _ = os.ReadFile(path)
		}
		if strings.Contains(path, text) || bytes.Contains(content, []byte(text)) {
			paths = append(paths, path)
		}
		return nil
	})
	return paths
}

func TestDeleteSessionLeavesNothing(t *testing.T) {
	t.Parallel()
	for name, occupy := range map[string]func(p *puppet, id, secret string) *v1.Turn{
		"idle": nil,
		"mid-turn": func(p *puppet, id, secret string) *v1.Turn {
			p.Send(id, "stall with "+secret)
			p.asked("stall with " + secret)
			return p.Send(id, "queued with "+secret)
		},
		"callback pending": func(p *puppet, id, secret string) *v1.Turn {
			p.scriptCall("deploy it", "deploy", `{"key":"`+secret+`"}`)
			turn := p.Send(id, "deploy it")
			p.pending(id, 1)
			return turn
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := startPuppet(t)
			id, secret := rand.Text(), rand.Text()
			p.completes(p.begin(id, "remember "+secret), secret)
			turn := p.Send(id, "call charge")
			p.respond(harness.ToolText(p.pending(id, 1)[0], secret)).Must(t)
			p.completes(turn, secret)
			p.abort(&v1.AbortRequest{SessionId: id, RequestId: secret}).Must(t)
			if occupy != nil {
				turn = occupy(p, id, secret)
			}
			s, w := p.Attach(harness.Open(id, nil)), p.Serve(handleAll)
			if name == "callback pending" {
				w.Callback(permissionKind)
			}
			watch := harness.Try(p.Session.Watch(harness.Context(t), &v1.WatchRequest{SessionId: id})).Must(t)
			_, err := watch.Recv()
			if err != nil || len(p.filesWith(id, false)) == 0 || len(p.filesWith(secret, true)) == 0 || len(p.tablesWithRows()) == 0 {
				t.Fatalf("the session is not there to begin with: %v", err)
			}

			p.deleteSession(id).Must(t)
			if tables, files := p.tablesWithRows(), p.filesWith(id, false); len(tables)+len(files) > 0 {
				t.Errorf("the session left rows in %q, and the files %q", tables, files)
			}
			harness.Try(s, s.End()).Refused(t, codes.NotFound, reasonSessionNotFound)
			for err == nil {
				_, err = watch.Recv()
			}
			harness.Try(watch, err).Refused(t, codes.NotFound, reasonSessionNotFound)
			if name == "callback pending" {
				w.Until("word of the callback", func() bool { return len(w.Closed) > 0 })
			}
			harness.Try(p.Session.GetTurn(harness.Context(t), &v1.GetTurnRequest{SessionId: id, TurnId: turn.GetTurnId(), Wait: true})).
				Refused(t, codes.NotFound, reasonSessionNotFound)
			p.deleteSession(id).Refused(t, codes.NotFound, reasonSessionNotFound)
			p.awaitSeated(0)

			harness.Eventually(t, "no file to have the secret", func() bool { return len(p.filesWith(secret, true)) == 0 })
			p.Stop()
			if files := append(p.filesWith(secret, true), p.filesWith(id, false)...); len(files) > 0 {
				t.Errorf("the runtime wrote %q on its way out", files)
			}
		})
	}
}

func TestDeletedSessionsIDStartsAfresh(t *testing.T) {
	t.Parallel()
	p := startPuppet(t)
	p.completes(p.begin("s-longer", "the neighbour's"), "")
	p.begin("s", "stall for ever")
	p.asked("stall for ever")
	p.deleteSession("s").Must(t)

	p.completes(p.begin("s", "a new life"), "")
	if turns := p.turns("s"); len(turns) != 1 {
		t.Errorf("the new session has the turns %v", turns)
	}
	p.Stop()
	p.Start()
	p.remembers("s", "a new life")
	p.remembers("s-longer", "the neighbour's")
}

func TestRetentionDeletesOnlyIdleSessions(t *testing.T) {
	t.Parallel()
	const retention = 2 * time.Second
	p := startPuppet(t)
	turn := p.begin("kept-while-busy", "call charge")
	call := p.pending("", 1)[0]
	p.completes(p.begin("idle", "hello"), "hello")
	p.Create("unused", nil)
	p.Stop()
	p.Flags = append(p.Flags, "--retention", retention.String())
	p.Start()
	awaitSessions := func(n int) {
		t.Helper()
		harness.Eventually(t, "sessions to be deleted", func() bool {
			return len(harness.Try(p.Client.ListSessions(harness.Context(t), &v1.ListSessionsRequest{})).Must(t).GetSessions()) <= n
		})
	}

	awaitSessions(1)
	s := p.Attach(harness.Open("kept-while-busy", nil))
	s.Respond(harness.ToolText(call, "paid"))
	ended := harness.Completed(t, s.Await(turn)).GetEndTime().AsTime()
	harness.Try(s, s.End()).Refused(t, codes.NotFound, reasonSessionNotFound)
	if kept := time.Since(ended); kept < retention {
		t.Errorf("the session was deleted %v after its last turn", kept)
	}
	harness.Eventually(t, "every row and file to go", func() bool { return len(p.tablesWithRows())+len(p.filesWith("kept-while-busy", false)) == 0 })
}
