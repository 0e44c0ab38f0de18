//go:build polyglot

package clients_test

import (
	"context"
	"crypto/rand"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/copilotd/copilotd/mockmodel"
	"github.com/copilotd/copilotd/tests/harness"
)

func TestPolyglotExample(t *testing.T) {
	t.Parallel()
	// The example's Makefile makes the libraries too, but without the locks that other tests take.
	build(t, "python", "driver")
	build(t, "typescript", "driver")
	build(t, "examples/polyglot", "build")
	dir := clientsPath(t, "examples", "polyglot")
	prompter, worker, approver := "PROMPTER_TOKEN="+rand.Text(), "WORKER_TOKEN="+rand.Text(), "APPROVER_TOKEN="+rand.Text()

	model := harness.StartModel(t, refundModel)
	address := harness.StartConfig(t, model, run(t, dir, "env", prompter, worker, approver, "./configure")).Address
	stopApprover := startProgram(t, dir, approver, "build/approver", address)
	stopWorker := startProgram(t, dir, worker, "PYTHONPATH=../../python/src", "../../python/.venv/bin/python", "worker.py", address)

	for prompt, want := range map[string]string{
		`{"order":9007199254740993,"cents":2500}`: "Order 9007199254740993 got 2500 cents back.",
		`{"order":8,"cents":10001}`:               "A refund this large needs a manager.",
	} {
		process := exec.CommandContext(harness.Context(t), "env", prompter, "node", "build/prompter.js", address, prompt)
		process.Dir = dir
		if out, err := process.CombinedOutput(); err != nil || !strings.Contains(string(out), want) {
			t.Errorf("the prompter ended with %v and printed %q, want %q", err, out, want)
		}
	}

	if got, want := stopWorker(), "refunded 2500 cents for order 9007199254740993\n"; got != want {
		t.Errorf("the worker printed %q, want %q", got, want)
	}
	got := stopApprover()
	for _, want := range []string{"approved a refund of 2500 cents", "rejected a refund of 10001 cents"} {
		if strings.Count(got, want) != 1 {
			t.Errorf("the approver printed %q, want %q once", got, want)
		}
	}
}

// refundModel calls the tool with the prompt for its arguments, and answers with the result.
func refundModel(_ context.Context, request mockmodel.Request) mockmodel.Reply {
	if results := request.ToolResults(); len(results) > 0 {
		return mockmodel.Reply{Text: results[0]}
	}
	return mockmodel.Reply{ToolCalls: []mockmodel.ToolCall{{Name: "refund", Arguments: request.Prompt()}}}
}

// startProgram runs env(1) with the arguments until stop, which returns all that it printed.
func startProgram(t *testing.T, dir string, arguments ...string) (stop func() string) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	var output strings.Builder
	process := exec.CommandContext(ctx, "env", arguments...)
	process.Dir, process.Stdout, process.Stderr = dir, &output, &output
	harness.Try(0, process.Start()).Must(t)
	stop = sync.OnceValue(func() string {
		cancel()
		_ = process.Wait() // It was killed.
		return output.String()
	})
	t.Cleanup(func() { stop() })
	return stop
}
