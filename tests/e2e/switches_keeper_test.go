package e2e_test

import (
	"context"
	"database/sql"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/go-json-experiment/json"
	"google.golang.org/protobuf/types/known/timestamppb"
	_ "modernc.org/sqlite"

	runtimev1 "github.com/copilotd/copilotd/gen/copilotd/runtime/v1"
	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
	"github.com/copilotd/copilotd/tests/harness"
)

// fileKeeper is a client that keeps each session's tree in a directory of its own.
type fileKeeper string

func (k fileKeeper) serve(t *testing.T, d *harness.Daemon) (stop func()) {
	return switchWorker(t, d, v1.CallbackKind_CALLBACK_KIND_FILE, func(callback *v1.Callback) {
		// A refusal shows in the session, and is expected while the daemon stops.
		switchRespond(t, d, callback, k.answer(t.Context(), callback.GetFile()))
	})
}

func (k fileKeeper) path(sessionID, path string) string {
	return filepath.Join(string(k), sessionID, filepath.Clean("/"+path))
}

func (k fileKeeper) log(sessionID string) string {
	return k.path(sessionID, "/session-state/events.jsonl")
}

func (k fileKeeper) answer(ctx context.Context, request *v1.FileRequest) *v1.RespondRequest {
	answer, err := k.do(ctx, request)
	if err != nil {
		failure := &runtimev1.SessionFsError{Code: runtimev1.SessionFsErrorCode_SESSION_FS_ERROR_CODE_UNKNOWN, Message: new(err.Error())}
		if errors.Is(err, fs.ErrNotExist) {
			failure.Code = runtimev1.SessionFsErrorCode_SESSION_FS_ERROR_CODE_ENOENT
		}
		answer = &v1.FileAnswer{Result: &v1.FileAnswer_Failure{Failure: failure}}
	}
	return &v1.RespondRequest{Answer: &v1.RespondRequest_File{File: answer}}
}

func (k fileKeeper) do(ctx context.Context, r *v1.FileRequest) (*v1.FileAnswer, error) {
	path, database, done := k.path(r.GetSessionId(), r.GetPath()), k.path(r.GetSessionId(), "database"), &v1.FileAnswer{}
	switch r.GetOperation() {
	case v1.FileOperation_FILE_OPERATION_READ:
		content, err := os.ReadFile(path)
		return &v1.FileAnswer{Result: &v1.FileAnswer_Content{Content: content}}, err
	case v1.FileOperation_FILE_OPERATION_WRITE:
		return done, keeperWrite(path, r.GetContent(), os.O_TRUNC)
	case v1.FileOperation_FILE_OPERATION_APPEND:
		return done, keeperWrite(path, r.GetContent(), os.O_APPEND)
	case v1.FileOperation_FILE_OPERATION_EXISTS:
		return keeperExists(path), nil
	case v1.FileOperation_FILE_OPERATION_SQLITE_EXISTS:
		return keeperExists(database), nil
	case v1.FileOperation_FILE_OPERATION_STAT:
		return keeperStat(path)
	case v1.FileOperation_FILE_OPERATION_MAKE_DIRECTORY:
		return done, os.MkdirAll(path, 0o700)
	case v1.FileOperation_FILE_OPERATION_LIST:
		return keeperList(path)
	case v1.FileOperation_FILE_OPERATION_REMOVE:
		return done, os.RemoveAll(path)
	case v1.FileOperation_FILE_OPERATION_RENAME:
		return done, os.Rename(path, k.path(r.GetSessionId(), r.GetDestination()))
	default:
		return keeperSQL(ctx, database, r)
	}
}

func keeperWrite(path string, content []byte, how int) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY|how, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	return errors.Join(err, file.Close())
}

func keeperExists(path string) *v1.FileAnswer {
	_, err := os.Stat(path)
	return &v1.FileAnswer{Result: &v1.FileAnswer_Exists{Exists: err == nil}}
}

func keeperStat(path string) (*v1.FileAnswer, error) {
	stat, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	info := &v1.FileInfo{Directory: stat.IsDir(), Size: uint64(stat.Size()), ModifyTime: timestamppb.New(stat.ModTime())}
	return &v1.FileAnswer{Result: &v1.FileAnswer_Info{Info: info}}, nil
}

func keeperList(path string) (*v1.FileAnswer, error) {
	entries, err := os.ReadDir(path)
	listing := &v1.FileListing{}
	for _, entry := range entries {
		listing.Entries = append(listing.Entries, &v1.FileEntry{Name: entry.Name(), Directory: entry.IsDir()})
	}
	return &v1.FileAnswer{Result: &v1.FileAnswer_Listing{Listing: listing}}, err
}

func keeperSQL(ctx context.Context, path string, r *v1.FileRequest) (*v1.FileAnswer, error) {
	db, err := sql.Open("sqlite", path)
	if err != nil {
		return nil, err
	}
	defer db.Close()
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return nil, err
	}
	all := &runtimev1.SessionFsSqliteTransactionResult{}
	for _, statement := range r.GetStatements() {
		result, err := keeperStatement(ctx, tx, statement)
		if err != nil {
			return nil, errors.Join(err, tx.Rollback())
		}
		all.Results = append(all.Results, result)
	}
	if r.GetOperation() == v1.FileOperation_FILE_OPERATION_SQLITE_QUERY {
		return &v1.FileAnswer{Result: &v1.FileAnswer_SqliteQuery{SqliteQuery: all.GetResults()[0]}}, tx.Commit()
	}
	return &v1.FileAnswer{Result: &v1.FileAnswer_SqliteTransaction{SqliteTransaction: all}}, tx.Commit()
}

// keeperStatement binds no parameters, which the sql tool does not use.
func keeperStatement(ctx context.Context, tx *sql.Tx, s *runtimev1.SessionFsSqliteTransactionStatement) (*runtimev1.SessionFsSqliteQueryResult, error) {
	result := &runtimev1.SessionFsSqliteQueryResult{}
	if s.GetQueryType() != runtimev1.SessionFsSqliteQueryType_SESSION_FS_SQLITE_QUERY_TYPE_QUERY {
		outcome, err := tx.ExecContext(ctx, s.GetQuery())
		if err == nil {
			result.RowsAffected, err = outcome.RowsAffected()
		}
		return result, err
	}
	rows, err := tx.QueryContext(ctx, s.GetQuery())
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for result.Columns, err = rows.Columns(); err == nil && rows.Next(); {
		row, cells := map[string]*any{}, []any{}
		for _, column := range result.GetColumns() {
			row[column] = new(any)
			cells = append(cells, row[column])
		}
		scanErr := rows.Scan(cells...)
		text, jsonErr := json.Marshal(row)
		result.RowsJson, err = append(result.RowsJson, string(text)), errors.Join(scanErr, jsonErr)
	}
	return result, errors.Join(err, rows.Err())
}
