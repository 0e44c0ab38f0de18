package harness

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"regexp"
	"testing"
)

// The shim is the test binary, run under another name between the daemon and the real runtime. It plays a later release
// of the runtime, and one that can be made to refuse a session.
const (
	// FutureEvent and FutureEphemeralEvent are types that the contract lacks. They follow each user.message.
	FutureEvent          = "future.stored"
	FutureEphemeralEvent = "future.passing"
	// FutureData is the data of both.
	FutureData = `{"id":9007199254740993,"list":[],"nothing":null}`
	// FutureField is a member that the contract lacks. The data of each assistant.message has it.
	FutureField = `"futureField":{"id":9007199254740993}`
	// RefusedModel names a model whose sessions the runtime refuses to create.
	RefusedModel = "refused-by-the-runtime"

	shimName = "runtime-shim"
)

// ShimFlags make a daemon run the real runtime behind the shim.
func ShimFlags(tb testing.TB) []string {
	tb.Helper()
	return interpose(tb, shimName, nil)
}

func init() {
	actAs(shimName, func(string, io.Writer) (inward, outward edit, err error) { return spoilCreate, addFuture, nil })
}

// spoilCreate adds a working directory that does not exist, so that the refusal is the runtime's own.
func spoilCreate(frame []byte) [][]byte {
	model := `"model":"` + RefusedModel + `"`
	return [][]byte{bytes.Replace(frame, []byte(model), []byte(model+`,"workingDirectory":"/no/such/directory"`), 1)}
}

var frameSession = regexp.MustCompile(`"sessionId":"[^"]+"`)

func addFuture(frame []byte) [][]byte {
	switch {
	case bytes.Contains(frame, []byte(`"type":"assistant.message"`)):
		return [][]byte{bytes.Replace(frame, []byte(`"data":{`), []byte(`"data":{`+FutureField+`,`), 1)}
	case bytes.Contains(frame, []byte(`"type":"user.message"`)) && bytes.Contains(frame, []byte(`"method":"session.event"`)):
		session := frameSession.Find(frame)
		return [][]byte{frame, futureFrame(session, FutureEvent, false), futureFrame(session, FutureEphemeralEvent, true)}
	default:
		return [][]byte{frame}
	}
}

func futureFrame(session []byte, eventType string, ephemeral bool) []byte {
	return fmt.Appendf(nil, `{"jsonrpc":"2.0","method":"session.event","params":{%s,"event":`+
		`{"type":%q,"id":%q,"timestamp":"2030-01-01T00:00:00Z","parentId":null,"ephemeral":%t,"futureEnvelope":1,"data":%s}}}`,
		session, eventType, rand.Text(), ephemeral, FutureData)
}
