package store

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"
)

// statements prepares each query once, since parsing costs more than running most of them.
type statements struct {
	db       *sql.DB
	prepared sync.Map // query text -> *sql.Stmt
}

func (s *statements) prepare(ctx context.Context, query string) (*sql.Stmt, error) {
	if stmt, ok := s.prepared.Load(query); ok {
		return stmt.(*sql.Stmt), nil
	}
	stmt, err := s.db.PrepareContext(ctx, query)
	if err != nil {
		return nil, err
	}
	if first, raced := s.prepared.LoadOrStore(query, stmt); raced {
		return first.(*sql.Stmt), stmt.Close()
	}
	return stmt, nil
}

func (s *statements) close() error { return s.db.Close() }

// row is the current row of a result.
type row interface{ Scan(dest ...any) error }

// each visits a query's rows until visit returns false.
func each[T any](ctx context.Context, s *statements, scan func(row) (T, error), visit func(T) bool, query string, args ...any) error {
	stmt, err := s.prepare(ctx, query)
	if err != nil {
		return err
	}
	// Interrupting SQLite costs a goroutine per query and spoils the connection, so the context is checked per row.
	rows, err := stmt.QueryContext(context.WithoutCancel(ctx), args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		item, err := scan(rows)
		if err = errors.Join(err, ctx.Err()); err != nil || !visit(item) {
			return err
		}
	}
	return rows.Err()
}

func all[T any](ctx context.Context, s *statements, scan func(row) (T, error), query string, args ...any) ([]T, error) {
	var items []T
	err := each(ctx, s, scan, func(item T) bool {
		items = append(items, item)
		return true
	}, query, args...)
	return items, err
}

func one[T any](ctx context.Context, s *statements, scan func(row) (T, error), query string, args ...any) (item T, err error) {
	items, err := all(ctx, s, scan, query, args...)
	if err != nil {
		return item, err
	}
	if len(items) == 0 {
		return item, ErrNotFound
	}
	return items[0], nil
}

func scalar[T any](r row) (value T, err error) {
	err = r.Scan(&value)
	return value, err
}

// blob reads and writes a message as a column. A nil message is NULL.
type blob[M any, P message[M]] struct{ message *P }

type message[M any] interface {
	*M
	proto.Message
}

func asBlob[M any, P message[M]](m *P) blob[M, P] { return blob[M, P]{m} }

func (b blob[M, P]) Value() (driver.Value, error) {
	if *b.message == nil {
		return nil, nil
	}
	return proto.MarshalOptions{}.MarshalAppend([]byte{}, *b.message)
}

func (b blob[M, P]) Scan(value any) error {
	if value == nil {
		return nil
	}
	data, ok := value.([]byte)
	if !ok {
		return fmt.Errorf("a %T stands where a message belongs", value)
	}
	*b.message = new(M)
	return proto.Unmarshal(data, *b.message)
}

// micros reads a column of Unix microseconds.
type micros struct{ time *time.Time }

func (m micros) Scan(value any) error {
	us, ok := value.(int64)
	if !ok {
		return fmt.Errorf("a %T stands where a time belongs", value)
	}
	*m.time = time.UnixMicro(us)
	return nil
}
