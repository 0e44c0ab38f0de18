package e2e_test

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc/codes"

	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
	"github.com/copilotd/copilotd/tests/harness"
)

func eraseSession(t *testing.T, d *harness.Daemon, id string) {
	t.Helper()
	harness.Try(d.Client.DeleteSession(harness.Context(t), &v1.DeleteSessionRequest{SessionId: id})).Must(t)
}

// filesHolding lists the files under a directory whose name or content has the text.
func filesHolding(t *testing.T, dir, text string) (paths []string) {
	t.Helper()
	err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		var content []byte
		if err == nil && entry.Type().IsRegular() {
			content, err = os.ReadFile(path)
		}
		if strings.Contains(path, text) || bytes.Contains(content, []byte(text)) {
			paths = append(paths, path)
		}
		if os.IsNotExist(err) {
			return nil
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return paths
}

func TestSessionShowsItsState(t *testing.T) {
	t.Parallel()
	d, _ := startObedient(t)
	get := func() *v1.Session {
		return harness.Try(d.Client.GetSession(harness.Context(t), &v1.GetSessionRequest{SessionId: "s"})).Must(t).GetSession()
	}
	created := d.Create("s", &v1.SessionConfig{Model: "named"})
	want := &v1.Session{
		SessionId: "s", Model: "named", State: v1.SessionState_SESSION_STATE_IDLE, Loaded: true,
		CreateTime: created.GetCreateTime(), UpdateTime: created.GetCreateTime(), Capabilities: created.GetCapabilities(),
	}
	wantSame(t, "the new session", created, want)
	wantSame(t, "the session read back", get(), want)
	if a, b := d.Create("", nil), d.Create("", nil); a.GetSessionId() == b.GetSessionId() || a.GetModel() != "" || a.GetCreateTime() == nil {
		t.Errorf("sessions with nothing specified are %v and %v", a, b)
	}

	turn := d.Send("s", holdPrompt)
	wantSame(t, "the state during a turn", get().GetState(), v1.SessionState_SESSION_STATE_BUSY)
	harness.Try(d.Session.Abort(harness.Context(t), &v1.AbortRequest{SessionId: "s"})).Must(t)
	d.Await(turn)
	d.Ask("s", "hello")
	idle := get()
	if idle.GetState() != want.GetState() || !idle.GetUpdateTime().AsTime().After(turn.GetCreateTime().AsTime()) {
		t.Errorf("after its turns the session is %v", idle)
	}

	// Reading loads nothing.
	d.Stop()
	d.Start()
	d.Entries("s", nil)
	idle.Loaded = false
	wantSame(t, "the session that a stream opens", d.Attach(harness.Open("s", handleAll)).Opened.GetSession(), idle)
	wantSame(t, "the session after a restart", get(), idle)
	d.Ask("s", "again")
	wantSame(t, "loaded after a turn", get().GetLoaded(), true)
}

func TestCreateIsSafeToRetry(t *testing.T) {
	t.Parallel()
	d, _ := startObedient(t)
	ctx := harness.Context(t)
	create := func(id, requestID string, config *v1.SessionConfig) harness.Result[*v1.CreateSessionResponse] {
		return harness.Try(d.Client.CreateSession(ctx, &v1.CreateSessionRequest{SessionId: id, RequestId: requestID, Config: config}))
	}
	for _, id := range []string{"named", ""} {
		requestID := "request " + id
		results := make([]harness.Result[*v1.CreateSessionResponse], 8)
		var retries sync.WaitGroup
		for i := range results {
			retries.Go(func() { results[i] = create(id, requestID, withTool()) })
		}
		retries.Wait()
		first := results[0].Must(t).GetSession()
		for _, result := range results {
			wantSame(t, "a concurrent repeat", result.Must(t).GetSession(), first)
		}
		d.Kill()
		d.Start()
		open := &v1.Open{Target: &v1.Open_Create{Create: &v1.CreateSessionRequest{SessionId: id, RequestId: requestID, Config: withTool()}}}
		wantSame(t, "the creation time of a repeat after a crash", d.Attach(open).Opened.GetSession().GetCreateTime(), first.GetCreateTime())

		create(id, requestID, nil).Refused(t, codes.InvalidArgument, v1.ErrorReason_ERROR_REASON_REQUEST_ID_REUSED)
		for _, other := range []string{"", "another request"} {
			create(first.GetSessionId(), other, withTool()).Refused(t, codes.AlreadyExists, v1.ErrorReason_ERROR_REASON_SESSION_EXISTS)
		}
	}
	wantSame(t, "the number of sessions", len(harness.Try(d.Client.ListSessions(ctx, &v1.ListSessionsRequest{})).Must(t).GetSessions()), 2)
}

func TestDeleteEndsEverythingThatWaits(t *testing.T) {
	t.Parallel()
	const id, secret = "doomed-session", "words-to-be-erased"
	d, _ := startObedient(t)
	ctx := harness.Context(t)
	d.Create(id, withTool())
	d.Ask(id, secret)
	s := d.Attach(harness.Open(id, handleAll))
	running, queued := s.Prompt(lookupPrompt), s.Prompt("never")
	permission := s.Callback(permissionKind)
	watch := harness.Try(d.Session.Watch(ctx, &v1.WatchRequest{SessionId: id})).Must(t)
	harness.Try(watch.Recv()).Must(t)
	var waiting sync.WaitGroup
	for _, turn := range []*v1.Turn{running, queued} {
		waiting.Go(func() {
			// A wait that the delete overtakes finds no session.
			ended, err := d.Session.GetTurn(ctx, &v1.GetTurnRequest{SessionId: id, TurnId: turn.GetTurnId(), Wait: true})
			if ended.GetTurn().GetState() != v1.TurnState_TURN_STATE_ABORTED && harness.Reason(err) != v1.ErrorReason_ERROR_REASON_SESSION_NOT_FOUND {
				t.Errorf("a wait ended with %v, %v", ended, err)
			}
		})
	}
	if len(filesHolding(t, filepath.Join(d.DataDir, "tenants"), secret)) == 0 {
		t.Fatal("the runtime has no file with the conversation")
	}

	eraseSession(t, d, id)
	waiting.Wait()
	wantNoSession(t, s.End())
	var err error
	for err == nil {
		_, err = watch.Recv()
	}
	wantNoSession(t, err)
	wantNoSession(t, errorOf(d.Session.Respond(ctx, harness.Approve(permission))))
	wantNoSession(t, errorOf(d.Client.DeleteSession(ctx, &v1.DeleteSessionRequest{SessionId: id})))
	wantSame(t, "the pending callbacks", harness.Try(d.Session.ListCallbacks(ctx, &v1.ListCallbacksRequest{})).Must(t).GetCallbacks(), nil)
	d.Stop()
	wantSame(t, "the files that hold the conversation", filesHolding(t, d.DataDir, secret), nil)
}

func TestReusedIDStartsAfresh(t *testing.T) {
	t.Parallel()
	d, model := startObedient(t)
	var head uint64
	for _, prompt := range []string{"first life", "second life", "after a crash"} {
		d.Create("s", nil)
		s := d.Attach(harness.Open("s", nil))
		// The request id went with the session that had it.
		reply := s.Do(sendCommand("", &v1.SendRequest{Message: saying(prompt), RequestId: "once"}))
		wantSame(t, "the answer", s.Await(reply.GetSendMessage().GetTurn()).GetText(), prompt)
		wantSame(t, "the conversation", promptsIn(newestRequest(t, model)), []string{prompt})
		wantSame(t, "the prompts in the journal", len(eventsOfType(s.Entries, "user.message")), 1)
		if first := s.Entries[0].GetSequence(); first <= head {
			t.Errorf("%s begins at %d, and the one before it reached %d", prompt, first, head)
		}
		if head > 0 {
			wantOutOfRange(t, d, "s", head)
		}
		eraseSession(t, d, "s")
		wantNoSession(t, s.End())
		head = s.Entries[len(s.Entries)-1].GetSequence()
		if prompt == "second life" {
			d.Kill()
			d.Start()
		}
	}
}

// The runtime takes the start of an id for the whole of it.
func TestSimilarIDsAreSeparateSessions(t *testing.T) {
	t.Parallel()
	d, model := startObedient(t)
	const whole = "0a1b2c3d-0000-4000-8000-000000000000"
	d.Create(whole, nil)
	d.Ask(whole, "private")
	ids := []string{whole[:8], whole[:13], "-", "_", "null", strings.Repeat("x", 128)}
	for _, id := range ids {
		d.Create(id, nil)
	}
	d.Stop()
	d.Start()
	for _, id := range ids {
		d.Ask(id, "I am "+id)
		wantSame(t, "the conversation", promptsIn(newestRequest(t, model)), []string{"I am " + id})
		eraseSession(t, d, id)
	}
	d.Ask(whole, "again")
	wantSame(t, "the conversation", promptsIn(newestRequest(t, model)), []string{"private", "again"})
}
