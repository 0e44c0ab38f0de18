package e2e_test

import (
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"

	runtimev1 "github.com/copilotd/copilotd/gen/copilotd/runtime/v1"
	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
	"github.com/copilotd/copilotd/tests/harness"
)

// openAfter opens a session at a sequence.
func openAfter(sessionID string, sequence uint64, handlers *v1.Handlers) *v1.Open {
	open := harness.Open(sessionID, handlers)
	open.AfterSequence = &sequence
	return open
}

// openFiltered opens the session "s" from its start, through a filter.
func openFiltered(filter *v1.EventFilter) *v1.Open {
	open := harness.Open("s", nil)
	open.Filter = filter
	return open
}

func sendCommand(ref string, request *v1.SendRequest) *v1.AttachRequest {
	return &v1.AttachRequest{Ref: ref, Command: &v1.AttachRequest_SendMessage{SendMessage: request}}
}

func respondCommand(request *v1.RespondRequest) *v1.AttachRequest {
	return &v1.AttachRequest{Command: &v1.AttachRequest_Respond{Respond: request}}
}

// halfClose reads a stream to its end, which must be OK, and returns all of its entries.
func halfClose(t *testing.T, s *harness.Stream) []*v1.Entry {
	t.Helper()
	_ = s.CloseSend()                  // A failure shows in End.
	if err := s.End(); err != io.EOF { //nolint:errorlint // gRPC returns it bare for OK.
		t.Fatalf("after a half-close the stream ended with %v", err)
	}
	return s.Entries
}

// watchUntilEnd reads a Watch stream up to the entry in which a turn ends.
func watchUntilEnd(t *testing.T, watch v1.SessionService_WatchClient, turn *v1.Turn) (entries []*v1.Entry) {
	t.Helper()
	for {
		for _, entry := range harness.Try(watch.Recv()).Must(t).GetBatch().GetEntries() {
			if entries = append(entries, entry); endsTurn(entry, turn) {
				return entries
			}
		}
	}
}

// awaitWithoutCallback returns a turn once it has ended, and fails the test if the stream is offered a callback first.
func awaitWithoutCallback(t *testing.T, s *harness.Stream, turn *v1.Turn) *v1.Turn {
	t.Helper()
	s.Until("the turn's end", func() bool { return len(s.Callbacks) > 0 || hasSeenEnd(s, turn) })
	if len(s.Callbacks) > 0 {
		t.Fatalf("the stream was offered %v", s.Callbacks)
	}
	return s.Await(turn)
}

func hasSeenEnd(s *harness.Stream, turn *v1.Turn) bool {
	return slices.ContainsFunc(s.Entries, func(e *v1.Entry) bool { return endsTurn(e, turn) })
}

func endsTurn(entry *v1.Entry, turn *v1.Turn) bool {
	return entry.GetTurn().GetTurnId() == turn.GetTurnId() && entry.GetTurn().GetEndTime() != nil
}

// storedThrough keeps the stored entries up to the one in which a turn ends. What trails that one depends on timing.
func storedThrough(t *testing.T, entries []*v1.Entry, turn *v1.Turn) (stored []*v1.Entry) {
	t.Helper()
	for _, entry := range entries {
		if harness.Stored(entry) {
			stored = append(stored, entry)
		}
		if endsTurn(entry, turn) {
			return stored
		}
	}
	t.Fatalf("none of %d entries ends the turn", len(entries))
	return nil
}

func eventsOfType(entries []*v1.Entry, eventType string) (events []*runtimev1.SessionEvent) {
	for _, entry := range entries {
		if entry.GetEvent().GetType() == eventType {
			events = append(events, entry.GetEvent())
		}
	}
	return events
}

// eventTypesIn lists the types of the entries' events, sorted and without repeats.
func eventTypesIn(entries []*v1.Entry) (types []string) {
	for _, entry := range entries {
		if event := entry.GetEvent(); event != nil {
			types = append(types, event.GetType())
		}
	}
	slices.Sort(types)
	return slices.Compact(types)
}

// deltaText joins the entries' deltas.
func deltaText(entries []*v1.Entry) string {
	var text strings.Builder
	for _, entry := range entries {
		text.WriteString(entry.GetEvent().GetAssistantMessageDelta().GetDeltaContent())
	}
	return text.String()
}

func wantRisingSequences(t *testing.T, entries []*v1.Entry) {
	t.Helper()
	var last uint64
	for _, entry := range entries {
		if entry.GetSequence() <= last || entry.GetSequence() >= 1<<53 {
			t.Fatalf("sequence %d follows %d", entry.GetSequence(), last)
		}
		last = entry.GetSequence()
	}
}

// wantSame compares values that may hold messages.
func wantSame[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, protocmp.Transform()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}
