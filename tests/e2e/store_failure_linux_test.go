package e2e_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
	"github.com/copilotd/copilotd/tests/harness"
)

const reasonStoreUnavailable = v1.ErrorReason_ERROR_REASON_STORE_UNAVAILABLE

// lockStore takes SQLite's write lock from the daemon.
func (p *puppet) lockStore() (unlock func()) {
	p.t.Helper()
	tx := harness.Try(p.openStore().BeginTx(p.t.Context(), nil)).Must(p.t)
	return func() { harness.Try(tx, tx.Rollback()).Must(p.t) }
}

func (p *puppet) fillStore() (makeRoom func()) { return harness.LimitFileSize(p.t, p.PID(), 0) }

// fillDisk fails the writes of session s's runtime too. That must ignore SIGXFSZ, as it would get none from a full disk.
func (p *puppet) fillDisk() (makeRoom func()) {
	forStore, forRuntime := p.fillStore(), harness.LimitFileSize(p.t, p.holderPID("s"), 0)
	return func() {
		forRuntime()
		forStore()
	}
}

func TestTurnInFlightOutlastsAFailingStore(t *testing.T) {
	t.Parallel()
	for name, breakStore := range map[string]func(*puppet) func(){
		"full": (*puppet).fillStore, "locked": (*puppet).lockStore, "full for the runtime too": (*puppet).fillDisk,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := startPuppet(t, "--heartbeat", "200ms", "--runtime-path", wrapRuntime(t, "trap '' XFSZ"))
			running, queued := p.begin("s", "stall a while"), p.Send("s", "queued")
			s := p.awaitDelta(running)

			mend := breakStore(p)
			p.release()
			p.awaitUnload("s")
			message := p.trySend("s", "refused").Refused(t, codes.Unavailable, reasonStoreUnavailable)
			if !strings.Contains(message, "store") || strings.Contains(message, p.DataDir) {
				t.Errorf("the refusal is %q", message)
			}
			if state := p.current(running).GetState(); state != v1.TurnState_TURN_STATE_RUNNING || len(p.turns("s")) != 2 {
				t.Errorf("the turn is %v, among %v", state, p.turns("s"))
			}
			late := p.Attach(harness.Open("s", nil))
			for frame := (&v1.AttachResponse{}); frame.GetHeartbeat() == nil; {
				frame = harness.Try(late.Next()).Must(t)
			}

			mend()
			p.completes(running, "stall a while")
			for _, reader := range []*harness.Stream{s, late} {
				harness.Completed(t, reader.Await(queued))
				p.sawStoredEntries(reader)
			}
			recovery := s.Entry("the recovery", func(e *v1.Entry) bool { return e.GetRecovery() != nil }).GetRecovery()
			if recovery.GetCause() != v1.RecoveryCause_RECOVERY_CAUSE_STORE_FAILED {
				t.Errorf("the recovery is %v", recovery)
			}
			p.remembers("s", "stall a while", "queued")
		})
	}
}

// sawStoredEntries checks that a stream has had what the store holds, as far as it has read.
func (p *puppet) sawStoredEntries(s *harness.Stream) {
	p.t.Helper()
	sequences := func(entries []*v1.Entry) (stored []uint64) {
		for _, entry := range entries {
			if harness.Stored(entry) && entry.GetSequence() <= s.Entries[len(s.Entries)-1].GetSequence() {
				stored = append(stored, entry.GetSequence())
			}
		}
		return stored
	}
	if got, want := sequences(s.Entries), sequences(p.Entries(s.Opened.GetSession().GetSessionId(), nil)); !slices.Equal(got, want) {
		p.t.Errorf("the stream had the entries %v, and the store has %v", got, want)
	}
}

func TestFullStoreRefusesEveryWrite(t *testing.T) {
	t.Parallel()
	p := startPuppet(t)
	p.completes(p.begin("idle", "hello"), "hello")
	w := p.Serve(handleAll)
	turn := p.begin("s", "call charge")
	call := w.Callback(toolKind)

	makeRoom := p.fillStore()
	p.tryCreate("refused", nil).Refused(t, codes.Unavailable, reasonStoreUnavailable)
	p.trySend("idle", "refused").Refused(t, codes.Unavailable, reasonStoreUnavailable)
	p.deleteSession("idle").Refused(t, codes.Unavailable, reasonStoreUnavailable)
	p.abort(&v1.AbortRequest{SessionId: "s"}).Refused(t, codes.Unavailable, reasonStoreUnavailable)
	if refusal := w.TryRespond(harness.ToolText(call, "refused")); refusal.GetReason() != reasonStoreUnavailable || refusal.GetRetryAfter() == nil {
		t.Errorf("the answer got %v", refusal)
	}
	p.getSession("refused").Refused(t, codes.NotFound, reasonSessionNotFound)
	p.pending("s", 1)
	p.closedAs("s")

	makeRoom()
	harness.Eventually(t, "the session to be loaded again", func() bool { return p.loaded("s") })
	harness.Eventually(t, "the answer to be taken", func() bool { return w.TryRespond(harness.ToolText(call, "paid")) == nil })
	p.completes(turn, "paid")
	if turns := p.turns("idle"); len(turns) != 1 {
		t.Errorf("the idle session has the turns %v", turns)
	}
	p.remembers("idle", "hello")
	p.completes(p.begin("refused", "accepted"), "accepted")
	// The worker never reconnected, so it has no reason to look out for a call that it has already run.
	p.offeredNothing(w)
}

func TestStoreThatFillsUpKeepsWhatItAccepted(t *testing.T) {
	t.Parallel()
	p := startPuppet(t)
	p.completes(p.begin("s", "hello"), "hello")
	log := harness.Try(os.Stat(p.storePath() + "-wal")).Must(t)
	harness.LimitFileSize(t, p.PID(), log.Size())

	accepted := []string{"hello"}
	for {
		prompt := fmt.Sprint(len(accepted), " ", proseOfSize(8<<10))
		_, err := p.Session.Send(harness.Context(t), &v1.SendRequest{SessionId: "s", Message: &v1.UserMessage{Prompt: prompt}})
		if err != nil {
			harness.Try(prompt, err).Refused(t, codes.Unavailable, reasonStoreUnavailable)
			break
		}
		accepted = append(accepted, prompt)
	}

	// A write that failed half way must not come to light when the log is replayed.
	p.Kill()
	p.Start()
	p.remembers("s", accepted...)
}
