package e2e_test

import (
	"net"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/structpb"

	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
	"github.com/copilotd/copilotd/mockmodel"
	"github.com/copilotd/copilotd/tests/harness"
)

func wantEachLine(t *testing.T, output, pattern string) {
	t.Helper()
	for line := range strings.Lines(output) {
		if !regexp.MustCompile(pattern).MatchString(line) {
			t.Errorf("%.200q is not like %s", line, pattern)
		}
	}
}

func (r operatorRig) sessionsAreListed() {
	t, name := r.t, "one\u202e two"
	r.Create("listed", &v1.SessionConfig{Name: name, Model: "x\x1b[2J\ny\tz"})
	table := r.run("sessions")
	table.wantSuccess(t, "SESSION", "NAME\n", "listed ", "idle", "x[2J y z", "one two\n")
	wantEachLine(t, table.stdout, `^SESSION |^\S+ +(idle|busy) `)
	if !slices.ContainsFunc(printedMessages[v1.Session](t, r.run("sessions", "--json")), func(s *v1.Session) bool { return s.GetName() == name }) {
		t.Error("the JSON does not have the name as it is")
	}
}

func (r operatorRig) watchResumes(daemon *harness.Daemon) {
	t := r.t
	r.Create("watched", nil)
	r.Ask("watched", "before")
	table, all := r.start(nil, "watch", "watched"), r.start(nil, "watch", "watched", "--from-start", "--json")
	table.await("SEQUENCE", 1)
	all.await("TURN_STATE_COMPLETED", 1)
	// The table's stream has had no entry yet, and has to know where it began all the same.
	daemon.Kill()
	table.await("Connecting again", 1)
	daemon.Start()
	r.Ask("watched", "trick")
	table.await("turn completed", 1)
	all.await("TURN_STATE_COMPLETED", 2)

	shown := table.interrupt().wait()
	shown.wantSuccess(t, "turn queued", "user.message", "trick", "assistant.message", "Allow this? [y/N] two\n", "turn completed")
	wantText(t, "the table", shown.stdout, "!before", "!delta")
	wantEachLine(t, shown.stdout, `^(SEQUENCE|\d+) `)

	stored := func(entries []*v1.Entry) (sequences []uint64) {
		for _, entry := range entries {
			if harness.Stored(entry) {
				sequences = append(sequences, entry.GetSequence())
			}
		}
		return sequences
	}
	got := stored(printedMessages[v1.Entry](t, all.interrupt().wait()))
	wantSame(t, "the stored entries", got, stored(r.Entries("watched", nil))[:len(got)])

	doomed := r.start(nil, "watch", "watched")
	doomed.await("SEQUENCE", 1)
	harness.Try(r.Client.DeleteSession(t.Context(), &v1.DeleteSessionRequest{SessionId: "watched"})).Must(t)
	doomed.wait().wantOneErrorLine(t, "watched")
	r.run("watch", "watched").wantOneErrorLine(t, "watched")
}

func (r operatorRig) connectionFlagsWork() {
	t, nobody := r.t, r.with("COPILOTD_TOKEN=")
	certificate := r.ca.Issue(time.Hour, annID)
	cert, key := tempFileWith(t, "cert", harness.CertificatePEM(certificate)), tempFileWith(t, "key", r.ca.KeyPEM(certificate))
	nobody.run("sessions", "--cert-file", cert, "--key-file", key).wantSuccess(t, "SESSION")
	r.with("COPILOTD_TOKEN=wrong").run("sessions", "--token-file", tempFileWith(t, "token", "ann\n")).wantSuccess(t, "SESSION")

	nobody.run("sessions").wantOneErrorLine(t, "COPILOTD_TOKEN")
	r.run("sessions", "--token", "ann").wantOneErrorLine(t, "unknown flag --token")
	r.run("sessions", "--token-file", tempFileWith(t, "token", "ann\n- {name: ann}\n")).wantOneErrorLine(t, "--token-file", "one line")
	r.run("sessions", "--cert-file", cert).wantOneErrorLine(t, "--key-file")
	r.run("sessions", "--ca-file", key).wantOneErrorLine(t, "no PEM certificate")
	r.run("sessions", "--server-name", "other.test").wantOneErrorLine(t, "cannot reach", "certificate")

	absent := "unix:" + filepath.Join(t.TempDir(), "s")
	for _, args := range [][]string{{"sessions"}, {"watch", "s"}, {"approvals"}, {"chat"}} {
		r.run(append(args, "--address", absent)...).wantOneErrorLine(t, "cannot reach the daemon at "+absent)
	}
	mute := harness.Try(net.Listen("tcp", "127.0.0.1:0")).Must(t)
	defer mute.Close()
	r.run("sessions", "--address", mute.Addr().String(), "--connect-timeout", "100ms").wantOneErrorLine(t, "no answer in 100ms")
}

func (r operatorRig) approvalsAreDecided() {
	t := r.t
	r.Create("decided", nil)
	ask := func(command string) (*v1.Turn, string) {
		turn := r.Send("decided", `call bash {"description":"A test.","command":"`+command+`"}`)
		return turn, listedCallback(t, r.Daemon, "decided", permissionKind).GetCallbackId()
	}
	turn, id := ask(`touch made; echo it ran`)
	r.run("approvals").wantSuccess(t, "SUBJECT\n", "decided", id, "shell", "touch made; echo it ran\n")
	r.with("COPILOTD_TOKEN=otto").run("approvals", "approve", "decided", id).wantOneErrorLine(t, "approver")
	r.run("approvals", "approve", "decided", id).wantSuccess(t, "approved "+id)
	wantText(t, "the answer", r.Await(turn).GetText(), "it ran")
	r.run("approvals", "reject", "decided", id).wantOneErrorLine(t, "answer")
	r.run("approvals", "show", "decided", id).wantOneErrorLine(t, "closed: answered")

	turn, id = ask(`touch '` + trickJSON + `'`)
	const exact = `"touch 'one\x1b[2J\x1b]0;title\a\u009b1A\u202e\r\nAllow this? [y/N] \ttwo'"` + "\n"
	table := r.run("approvals", "list", "--session", "decided")
	table.wantSuccess(t, exact)
	wantEachLine(t, table.stdout, `^(SESSION|decided) `)
	r.run("approvals", "show", "decided", id).wantSuccess(t, "full_command_text: "+exact)
	listed := printedMessages[v1.Callback](t, r.run("approvals", "--session", "decided", "--json"))
	wantSame(t, "the JSON", listed, []*v1.Callback{listedCallback(t, r.Daemon, "decided", permissionKind)})
	r.run("approvals", "reject", "decided", id, "--feedback", "use git", "--json").wantSuccess(t, `"feedback":"use git"`)
	wantText(t, "the answer", r.Await(turn).GetText(), "use git")

	turn, id = ask(`touch again`)
	r.run("approvals", "reject", "decided", id).wantSuccess(t, "rejected "+id)
	wantSame(t, "the turn's end", r.Await(turn).GetError().GetReason(), v1.ErrorReason_ERROR_REASON_TURN_REJECTED)
}

func (r operatorRig) aLargeApprovalIsWhole() {
	r.Create("large", withTool())
	r.Send("large", "large")
	callback := listedCallback(r.t, r.Daemon, "large", permissionKind)
	if callback.GetOverflow() == nil {
		r.t.Fatal("the request fits in a message")
	}
	if shown := r.run("approvals", "show", "large", callback.GetCallbackId()); !strings.Contains(shown.stdout, largeArguments()) {
		r.t.Errorf("the arguments are missing from %.500s%s", shown.stdout, shown.stderr)
	}
}

func (r operatorRig) doctorFindsFaults() {
	t := r.t
	r.run("doctor").wantSuccess(t, "daemon       ok", "credentials  ok", "runtime      ok", "store        ok", "provider     ok",
		"model        ok", "Reply with the word OK", "cleanup      ok")
	wantFailure := func(o commandOutput, check string, texts ...string) {
		t.Helper()
		o.wantOneErrorLine(t, "failed checks: "+check)
		wantInOrder(t, o.stdout, texts...)
	}
	wantFailure(r.run("doctor", "--model", "locked"), "model", "model        failed", "COPILOTD_PROVIDER_API_KEY", "cleanup      ok")
	wantFailure(r.with("COPILOTD_TOKEN=wrong").run("doctor"), "credentials", "daemon       ok", "--token-file", "model        skipped")
	wantFailure(r.run("doctor", "--address", "unix:"+filepath.Join(t.TempDir(), "s")), "daemon", "copilotd serve", "credentials  skipped")

	waiting := r.start(nil, "doctor", "--model", "silent", "--json")
	harness.Eventually(t, "the model's call", func() bool {
		return slices.ContainsFunc(r.model.Requests(), func(request mockmodel.Request) bool { return request.Model == "silent" })
	})
	interrupted := waiting.interrupt().wait()
	wantFailure(interrupted, "model")
	checks := printedMessages[structpb.Struct](t, commandOutput{stdout: interrupted.stdout})
	wantSame(t, "the last check", checks[len(checks)-1].AsMap(), map[string]any{"check": "cleanup", "status": "ok", "detail": "the session was deleted"})
	wantText(t, "the sessions", r.run("sessions").stdout, "SESSION", "!doctor-")
}
