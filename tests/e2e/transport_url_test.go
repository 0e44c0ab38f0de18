package e2e_test

import (
	"bufio"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/copilotd/copilotd/bridge/runtime/runtimetest"
	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
	"github.com/copilotd/copilotd/mockmodel"
	"github.com/copilotd/copilotd/tests/harness"
)

const connectionToken = "open-sesame"

// ownRuntime is a runtime that the test runs on loopback, as an operator would.
type ownRuntime struct {
	home, port string
	process    *exec.Cmd
}

func startOwnRuntime(t *testing.T) *ownRuntime {
	t.Helper()
	r := &ownRuntime{home: t.TempDir()}
	r.start(t)
	t.Cleanup(r.kill)
	return r
}

// start takes a free port the first time, and the same one afterwards.
func (r *ownRuntime) start(t *testing.T) {
	t.Helper()
	r.process = exec.Command(runtimetest.Path(t), "--headless", "--no-auto-update", "--no-auto-login")
	if r.port != "" {
		r.process.Args = append(r.process.Args, "--port", r.port)
	}
	r.process.Dir, r.process.Env = r.home, []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + r.home, "COPILOT_HOME=" + r.home,
		"COPILOT_OFFLINE=true", "COPILOT_DISABLE_KEYTAR=1", "COPILOT_CONNECTION_TOKEN=" + connectionToken,
	}
	output := harness.Try[io.Reader](r.process.StdoutPipe()).Must(t)
	if err := r.process.Start(); err != nil {
		t.Fatal(err)
	}
	words := strings.Fields(harness.Try(bufio.NewReader(output).ReadString('\n')).Must(t))
	r.port = words[len(words)-1]
}

func (r *ownRuntime) signal(t *testing.T, signal syscall.Signal) {
	t.Helper()
	if err := r.process.Process.Signal(signal); err != nil {
		t.Fatal(err)
	}
}

func (r *ownRuntime) kill() {
	_ = r.process.Process.Kill() // It may be dead already.
	_ = r.process.Wait()         // Its status is that it was killed.
}

// daemon starts one that uses the runtime. The empty path cancels the harness's.
func (r *ownRuntime) daemon(t *testing.T, flags ...string) *harness.Daemon {
	t.Helper()
	d := harness.New(t, harness.StartModel(t, mockmodel.Default()), "--runtime-path=", "--runtime-url", "127.0.0.1:"+r.port)
	d.Flags, d.Env = append(d.Flags, flags...), []string{"COPILOT_CONNECTION_TOKEN=" + connectionToken}
	d.Start()
	return d
}

func TestExistingRuntimeHoldsEverySessionAndOutlivesTheDaemon(t *testing.T) {
	t.Parallel()
	r := startOwnRuntime(t)
	d := r.daemon(t, "--sessions-per-runtime", "1")
	first, second := startToolTurn(d, "first"), startToolTurn(d, "second")
	if n := onlyRuntime(t, d).GetSessions(); n != 2 {
		t.Errorf("the runtime holds %d sessions", n)
	}
	first.finish(t)
	second.finish(t)
	d.Stop()

	d.Flags, d.Env = append(d.Flags, "--runtime-token-file", writeOption(t, connectionToken+"\n")), nil
	d.Start()
	startToolTurn(d, "third").finish(t)
	if strings.Contains(d.Log(), connectionToken) {
		t.Error("the log has the token")
	}
}

func TestExistingRuntimeIsReachedAgainAfterItsRestart(t *testing.T) {
	t.Parallel()
	r := startOwnRuntime(t)
	d := r.daemon(t)
	pending := startToolTurn(d, "s")
	r.kill()
	harness.Eventually(t, "the longest backoff", func() bool { return strings.Contains(d.Log(), "crash loop") })
	r.start(t)
	pending.finish(t)
}

func TestSilentExistingRuntimeIsOnlyDisconnected(t *testing.T) {
	t.Parallel()
	r := startOwnRuntime(t)
	d := r.daemon(t, "--runtime-ping-timeout", "3s")
	pending := startToolTurn(d, "s")
	r.signal(t, syscall.SIGSTOP)
	harness.Eventually(t, "a missed ping", func() bool { return strings.Contains(d.Log(), "did not answer a ping") })
	r.signal(t, syscall.SIGCONT)
	pending.finish(t)
}

func TestExistingRuntimeThatCannotBeUsed(t *testing.T) {
	t.Parallel()
	r := startOwnRuntime(t)
	flags := []string{"--runtime-url", "http://127.0.0.1:" + r.port}
	wantRefusedStart(t, nil, flags, "AUTHENTICATION_FAILED", "--runtime-token-file")
	wantRefusedStart(t, []string{"COPILOT_CONNECTION_TOKEN=wrong"}, flags, "AUTHENTICATION_FAILED")
	r.kill()
	wantRefusedStart(t, nil, flags, "could not be reached", "check that a runtime listens there")
}

func TestExistingRuntimeDeletesOnlyTheSessionThatIsNamed(t *testing.T) {
	t.Parallel()
	const short, long = "abcdef12", "abcdef12-1111-4111-8111-111111111111"
	r := startOwnRuntime(t)
	d := r.daemon(t)
	for _, id := range []string{short, long} {
		d.Create(id, nil)
	}
	d.Ask(long, "hello")
	harness.Try(d.Session.Disconnect(harness.Context(t), &v1.DisconnectRequest{SessionId: long})).Must(t)
	for _, id := range []string{short, long} {
		harness.Try(d.Client.DeleteSession(harness.Context(t), &v1.DeleteSessionRequest{SessionId: id})).Must(t)
		wantSame(t, "a history after deleting "+id, contentOf(r.home, "session-state/"+long+"/events.jsonl") != "", id == short)
	}
}

func TestExistingRuntimeTakesTheTenantsSwitchesOnceInItsLife(t *testing.T) {
	t.Parallel()
	r, keeper := startOwnRuntime(t), fileKeeper(t.TempDir())
	d := r.daemon(t, "--client-files", "--client-model-traffic")
	keeper.serve(t, d)
	turn := func(answer string) {
		stop := switchWorker(t, d, v1.CallbackKind_CALLBACK_KIND_MODEL_TRAFFIC, func(c *v1.Callback) {
			switchRespond(t, d, c, wholeResponse(http.StatusOK, "text/event-stream", streamedText(answer)+streamedStop))
		})
		defer stop()
		if answer == "first" {
			d.Create("s", nil)
		}
		wantSame(t, "the answer", d.Ask("s", "hello"), answer)
	}
	turn("first")
	r.kill()
	r.start(t)
	turn("second")
	d.Stop()
	wantText(t, "the client's log", contentOf(keeper.log("s"), ""), "first", "second")
	wantRefusedStart(t, d.Env, []string{"--runtime-url", "127.0.0.1:" + r.port, "--client-model-traffic"}, "restart it along with the daemon")
}
