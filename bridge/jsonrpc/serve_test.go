package jsonrpc

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/go-json-experiment/json/jsontext"
)

func TestNotificationsPrecedeALaterAnswer(t *testing.T) {
	var got, want []string
	c, peer := connect(t, Config{Notify: func(method string, params Params) {
		got = append(got, method+string(params.Member("n")))
	}})
	done := start(t, c, "work", nil, nil)
	peer.receive()
	for n := range 500 {
		peer.send(`{"method":"tick","params":{"n":%d}}`, n)
		want = append(want, fmt.Sprint("tick", n))
	}
	peer.send(`{"id":1,"result":{}}`)
	wantError(t, <-done, nil)
	if !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}

func handleByName(ctx context.Context, method string, params jsontext.Value) (any, error) {
	switch method {
	case "wait":
		<-ctx.Done()
		return nil, errors.New("gave up")
	case "refuse":
		return nil, fmt.Errorf("wrapped: %w", &Error{Code: 7, Message: "no", Data: params})
	case "fail":
		return nil, errors.New("bad \xff")
	case "garble":
		return nil, &Error{Code: 7, Data: jsontext.Value("{")}
	default:
		return params, nil
	}
}

func TestRequestsAreAnswered(t *testing.T) {
	_, peer := connect(t, Config{Handle: handleByName})
	for request, answer := range map[string]string{
		`{"id":1,"method":"echo","params":{"a":1,"a":2}}`: `"id":1,"result":{"a":1,"a":2}`,
		`{"params":[1],"method":"echo","id":"x"}`:         `"id":"x","result":[1]`,
		`{"id":2,"method":"echo"}`:                        `"id":2,"result":null`,
		`{"id":3,"method":"refuse","params":{}}`:          `"id":3,"error":{"code":7,"message":"no","data":{}}`,
		`{"id":4,"method":"fail"}`:                        `"id":4,"error":{"code":-32603,"message":"bad ` + "\uFFFD" + `"}`,
		`{"id":5,"method":"garble"}`:                      `"id":5,"error":{"code":-32603,"message":"the error cannot be sent"}`,
	} {
		peer.send("%s", request)
		peer.expect(`{"jsonrpc":"2.0",` + answer + `}`)
	}
}

func TestRequestWithoutAHandler(t *testing.T) {
	_, peer := connect(t, Config{})
	peer.send(`{"id":1,"method":"x"}`)
	peer.expect(`{"jsonrpc":"2.0","id":1,"error":{"code":-32601,"message":"unknown method x"}}`)
}

func TestWaitingRequestBlocksNothingAndCanBeWithdrawn(t *testing.T) {
	c, peer := connect(t, Config{Handle: handleByName})
	peer.send(`{"id":1,"method":"wait"}`)
	done := start(t, c, "same id, other direction", nil, nil)
	peer.receive()
	peer.send(`{"id":1,"result":{}}`)
	wantError(t, <-done, nil)
	peer.send(`{"method":"$/cancelRequest","params":{"id":1}}`)
	peer.expect(`{"jsonrpc":"2.0","id":1,"error":{"code":-32800,"message":"gave up"}}`)
}

// An error in answer to a hook lets its tool run, so neither overload nor the
// end of the connection may produce one.
func TestTooManyRequestsEndTheConnectionInSilence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, peer := connect(t, Config{Handle: handleByName, MaxRequests: 2})
		for range 5 { // answered requests do not count
			peer.send(`{"id":1,"method":"echo"}`)
			peer.receive()
			synctest.Wait()
		}
		for range 3 {
			peer.send(`{"id":1,"method":"wait"}`)
		}
		_, err := peer.frames.next()
		wantError(t, err, io.EOF)
		wantError(t, c.Err(), ErrProtocol)
	})
}

func TestMalformedMessageEndsTheConnection(t *testing.T) {
	for _, body := range []string{``, `[]`, `{"id":1`, `{"id" 1}`, `{"id":}`, `{1:2}`, `{"a":"b}`, `{"a":1,}`, `{} x`, `{"params":{"a":[}`} {
		c, peer := connect(t, Config{})
		peer.send("%s", body)
		<-c.Done()
		wantError(t, c.Err(), ErrProtocol)
	}
}
