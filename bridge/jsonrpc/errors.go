package jsonrpc

import (
	"errors"
	"fmt"

	"github.com/go-json-experiment/json/jsontext"
)

// Error codes of JSON-RPC 2.0, and the conventional one for a withdrawn request.
const (
	CodeParseError     = -32700
	CodeMethodNotFound = -32601
	CodeInternalError  = -32603
	CodeCanceled       = -32800
)

var (
	// ErrClosed is returned, together with the cause, by every call that is
	// pending when the connection ends or is made afterwards.
	ErrClosed = errors.New("connection closed")

	// ErrProtocol is the cause when the peer breaks the framing, sends something
	// that is no message, or exceeds a limit.
	ErrProtocol = errors.New("protocol violation")

	// ErrUnsendable reports a value that was not sent because the runtime could
	// not parse it: malformed JSON, invalid UTF-8, a lone surrogate, a number
	// beyond float64, nesting beyond 127 levels, or a frame over the size limit.
	// The connection is unharmed.
	ErrUnsendable = errors.New("value cannot be sent")
)

// Error is a JSON-RPC error object. A call returns one when the peer answers
// with it, and a request handler returns one to choose the code of its answer.
type Error struct {
	Code    int            `json:"code"`
	Message string         `json:"message"`
	Data    jsontext.Value `json:"data,omitzero"`
}

func (e *Error) Error() string {
	return fmt.Sprintf("%s (code %d)", e.Message, e.Code)
}
