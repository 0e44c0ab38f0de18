package harness

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

const (
	recorderName = "runtime-recorder"
	recordName   = "exchanges.jsonl"
)

// Exchange is a request of the daemon's and the runtime's response, as they were on the wire.
type Exchange struct {
	Method string         `json:"method,omitzero"`
	Params jsontext.Value `json:"params,omitzero"`
	Result jsontext.Value `json:"result,omitzero"`
	Error  jsontext.Value `json:"error,omitzero"`
}

// Recorder is a shim that changes nothing. It notes each exchange before the daemon gets the response.
type Recorder struct {
	// Flags make a daemon use it.
	Flags []string

	tb     testing.TB
	record *os.File
}

// NewRecorder keeps its record until the test ends.
func NewRecorder(tb testing.TB) *Recorder {
	tb.Helper()
	record := Try(os.Create(filepath.Join(tb.TempDir(), recordName))).Must(tb)
	tb.Cleanup(func() { _ = record.Close() })
	return &Recorder{Flags: interpose(tb, recorderName, map[string]string{recordName: record.Name()}), tb: tb, record: record}
}

// Take returns the exchanges since the last Take, in the order of their responses.
func (r *Recorder) Take() (exchanges []Exchange) {
	r.tb.Helper()
	for line := range bytes.Lines(Try(io.ReadAll(r.record)).Must(r.tb)) {
		if !bytes.HasSuffix(line, []byte("\n")) { // It is being written.
			Try(r.record.Seek(-int64(len(line)), io.SeekCurrent)).Must(r.tb)
			break
		}
		var e Exchange
		if err := json.Unmarshal(line, &e); err != nil {
			r.tb.Fatal(err)
		}
		exchanges = append(exchanges, e)
	}
	return exchanges
}

func init() { actAs(recorderName, recordExchanges) }

func recordExchanges(dir string, _ io.Writer) (inward, outward edit, err error) {
	record, err := os.OpenFile(filepath.Join(dir, recordName), os.O_WRONLY|os.O_APPEND, 0)
	var requests sync.Map
	inward = observe(func(id string, e Exchange) {
		if e.Method != "" {
			requests.Store(id, e)
		}
	})
	outward = observe(func(id string, e Exchange) {
		if e.Method != "" {
			return // The runtime numbers its own requests.
		}
		if request, ok := requests.LoadAndDelete(id); ok {
			e.Method, e.Params = request.(Exchange).Method, request.(Exchange).Params
			line, _ := json.Marshal(e)              // It was JSON a moment ago.
			_, _ = record.Write(append(line, '\n')) // A failure shows as a missing exchange.
		}
	})
	return inward, outward, err
}

// observe passes every frame on, after showing those that have an id to see.
func observe(see func(id string, e Exchange)) edit {
	return func(frame []byte) [][]byte {
		var message struct {
			ID jsontext.Value `json:"id"`
			Exchange
		}
		if json.Unmarshal(frame, &message) == nil && message.ID != nil {
			see(string(message.ID), message.Exchange)
		}
		return [][]byte{frame}
	}
}
