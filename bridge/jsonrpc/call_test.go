package jsonrpc

import (
	"context"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-json-experiment/json/jsontext"
)

func TestCallPassesRawJSONBothWays(t *testing.T) {
	c, peer := connect(t, Config{})
	const raw = `{"n":18446744073709551615,"f":7000.0,"s":"\u00e9<","n":[]}`
	params := struct {
		Raw    jsontext.Value `json:"raw"`
		Absent []string       `json:"absent,omitzero"`
	}{Raw: jsontext.Value(raw)}
	var result jsontext.Value
	done := start(t, c, "echo", params, &result)
	peer.expect(`{"jsonrpc":"2.0","id":1,"method":"echo","params":{"raw":` + raw + `}}`)
	peer.send(`{"result":%s,"id":1}`, raw)
	wantError(t, <-done, nil)
	if string(result) != raw {
		t.Errorf("got %s, want %s", result, raw)
	}
}

func TestAnswersFindTheirCalls(t *testing.T) {
	c, peer := connect(t, Config{})
	var name string
	first := start(t, c, "first", nil, &name)
	peer.expect(`{"jsonrpc":"2.0","id":1,"method":"first"}`)
	second := start(t, c, "second", nil, nil)
	peer.receive()
	third := start(t, c, "third", nil, nil)
	peer.receive()

	peer.send(`{"id":99,"result":"for nobody"}`)
	peer.send(`{"id":3,"error":"not an object"}`)
	wantCode(t, <-third, CodeInternalError)
	peer.send(`{"id":2,"error":{"code":-32075,"message":"no","data":{"line":3}}}`)
	if e := wantCode(t, <-second, -32075); e.Message != "no" || string(e.Data) != `{"line":3}` {
		t.Errorf("got %+v", e)
	}
	peer.send(`{"id":1,"error":null,"result":"mine"}`)
	peer.Close() // an answer that has arrived beats the end of the connection
	if err := <-first; err != nil || name != "mine" {
		t.Errorf("got %q, %v", name, err)
	}
}

func TestEndOfStreamFailsEveryCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, peer := connect(t, Config{})
		written := start(t, c, "written", nil, nil)
		peer.receive()
		beingWritten, unwritten := start(t, c, "a", nil, nil), start(t, c, "b", nil, nil)
		synctest.Wait()
		peer.Close()
		for _, done := range []<-chan error{written, beingWritten, unwritten, start(t, c, "late", nil, nil)} {
			wantError(t, <-done, ErrClosed)
		}
		<-c.Done()
	})
}

func TestCancelWhileThePeerDoesNotRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, peer := connect(t, Config{})
		for _, method := range []string{"stuck", "behind"} {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			wantError(t, c.Call(ctx, method, []string{strings.Repeat("x", 1<<20)}, nil), context.DeadlineExceeded)
			cancel()
		}
		// The first frame is finished, the second is never begun.
		if r := peer.receiveRequest(); r.Method != "stuck" {
			t.Fatalf("got %s", r.Method)
		}
		done := start(t, c, "next", nil, nil)
		peer.expect(`{"jsonrpc":"2.0","id":3,"method":"next"}`)
		peer.send(`{"id":1,"result":"too late"}`)
		peer.send(`{"id":3,"result":null}`)
		wantError(t, <-done, nil)
		if n := len(c.calls.all()); n != 0 {
			t.Errorf("%d calls are left pending", n)
		}
	})
}

func TestUnsendableParamsAreNotWritten(t *testing.T) {
	c, peer := connect(t, Config{MaxFrame: 1000})
	for name, params := range map[string]any{
		"invalid UTF-8":     []string{"\xff"},
		"raw invalid UTF-8": jsontext.Value("[\"\xff\"]"),
		"lone surrogate":    jsontext.Value(`["\udc00"]`),
		"malformed":         jsontext.Value(`{"a":`),
		"too deep":          jsontext.Value(strings.Repeat("[", 127) + strings.Repeat("]", 127)),
		"huge exponent":     jsontext.Value(`[1E400]`),
		"huge integer":      jsontext.Value("[" + strings.Repeat("9", 309) + "]"),
		"too large":         []string{strings.Repeat("x", 1000)},
	} {
		t.Run(name, func(t *testing.T) { wantError(t, c.Call(t.Context(), "bad", params, nil), ErrUnsendable) })
	}
	harmless := strings.Repeat("[", 200) + `"1e999`
	start(t, c, "good", []string{harmless}, nil)
	if r := peer.receiveRequest(); r.Method != "good" {
		t.Errorf("the peer got %s", r.Method)
	}
}

const orphan = `{"id":null,"error":{"code":-32700,"message":"no parse"}}`

func TestNullIDFailsOnlyTheCallsAtFault(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, peer := connect(t, Config{})
		var calls []<-chan error
		for _, params := range []string{"fine", "poison", "fine", "poison"} {
			calls = append(calls, start(t, c, "work", []string{params}, nil))
			peer.receive()
		}
		peer.send(orphan)
		synctest.Wait()
		peer.send(orphan) // late: it must not be held against a probe
		for range 1 + len(calls) {
			switch r := peer.receiveRequest(); {
			case r.Method != methodProbe:
				t.Fatalf("%s was sent again", r.Method)
			case strings.Contains(string(r.Params), "poison"):
				peer.send(orphan)
			default:
				peer.send(`{"id":%d,"error":{"code":-32601,"message":"unknown"}}`, r.ID)
			}
		}
		wantCode(t, <-calls[1], CodeParseError)
		wantCode(t, <-calls[3], CodeParseError)

		time.Sleep(time.Hour)
		peer.send(`{"id":1,"result":{}}`)
		peer.send(`{"id":3,"result":{}}`)
		wantError(t, <-calls[0], nil)
		wantError(t, <-calls[2], nil)
	})
}

func TestNullIDFromAPeerThatIgnoresProbes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, peer := connect(t, Config{})
		done := start(t, c, "work", nil, nil)
		peer.receive()
		go func() { _, _ = io.Copy(io.Discard, peer) }()
		peer.send(orphan)
		wantCode(t, <-done, CodeParseError)
		wantError(t, c.Err(), nil)
	})
}
