package transcode_test

import (
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/copilotd/copilotd/bridge/transcode"
	runtimev1 "github.com/copilotd/copilotd/gen/copilotd/runtime/v1"
)

const (
	deltaEvent = `{"type":"assistant.message_delta",` +
		`"data":{"messageId":"6f1d3c0a-52b7-4e0e-9d5b-0c7a1f3e8b24","deltaContent":"Hello, \"world\"\n"},` +
		`"ephemeral":true,"id":"0b9e7a52-3d41-4c6f-8a17-5e2d9c4b7f60","timestamp":"2026-01-02T03:04:05.678Z",` +
		`"parentId":"c4a8e1f7-9b26-4d53-b0e8-7f3a6d1c2e95"}`

	permissionEvent = `{"type":"permission.requested","data":{"requestId":"r1","permissionRequest":` +
		`{"kind":"custom-tool","toolCallId":"call_1","toolName":"lookup","toolDescription":"Finds an order.",` +
		`"args":{"id":9007199254740993}}},` +
		`"id":"0b9e7a52-3d41-4c6f-8a17-5e2d9c4b7f60","timestamp":"2026-01-02T03:04:05.678Z","parentId":null}`
)

var eventExamples = []struct {
	name, json   string
	withDataJSON bool
	text         string
}{
	{
		name: "whole envelope",
		json: `{"type":"session.idle","data":{},"id":"a","timestamp":"1970-01-01T00:00:01Z","parentId":"b","ephemeral":true,"agentId":"","new":1}`,
		text: `type: "session.idle" session_idle {} id: "a" timestamp {seconds: 1} parent_id: "b" ephemeral: true agent_id: ""`,
	},
	{
		name: "data before type",
		json: `{"data":{"deltaContent":"x"},"parentId":null,"type":"assistant.message_delta"}`,
		text: `type: "assistant.message_delta" assistant_message_delta {delta_content: "x"}`,
	},
	{
		name: "JSON on request", withDataJSON: true,
		json: `{"type":"assistant.message_delta", "data" : {"deltaContent":"x", "new":1.0} }`,
		text: `type: "assistant.message_delta" assistant_message_delta {delta_content: "x"} data_json: '{"deltaContent":"x", "new":1.0}'`,
	},
	{
		name: "exact arguments",
		json: `{"type":"external_tool.requested","data":{"arguments":{"id":9007199254740993}}}`,
		text: `type: "external_tool.requested" external_tool_requested {arguments_json: '{"id":9007199254740993}'}`,
	},
	{
		name: "unknown arm",
		json: `{"type":"permission.requested","data":{"permissionRequest":{"kind":"teleport"}}}`,
		text: `type: "permission.requested" permission_requested {permission_request {unknown_json: '{"kind":"teleport"}'}}`,
	},
	{name: "unknown type", json: `{"type":"a.b","data":[1]}`, text: `type: "a.b" data_json: "[1]"`},
	{name: "internal type", json: `{"type":"model.call_start","data":{}}`, text: `type: "model.call_start" data_json: "{}"`},
	{
		name: "data that does not fit",
		json: `{"id":"a","type":"assistant.message_delta","data":{"messageId":"m","deltaContent":[5]},"agentId":"b"}`,
		text: `id: "a" type: "assistant.message_delta" data_json: '{"messageId":"m","deltaContent":[5]}' agent_id: "b"`,
	},
	{name: "null data", json: `{"type":"session.idle","data":null}`, text: `type: "session.idle" data_json: "null"`},
	{name: "no data", json: `{"type":"session.idle"}`, text: `type: "session.idle"`},
	{name: "no type", json: `{"data":{}}`, text: `data_json: "{}"`},
	{name: "type that is no string", json: `{"type":{},"data":{}}`, text: `data_json: "{}"`},
	{
		name: "envelope that does not fit",
		json: `{"id":1,"timestamp":"soon","agentId":{"a":1},"ephemeral":"yes","type":"session.idle","data":{}}`,
		text: `type: "session.idle" session_idle {}`,
	},
	{
		name: "repeated type and data",
		json: `{"type":"session.idle","data":{},"type":"abort","data":5}`,
		text: `type: "session.idle" session_idle {}`,
	},
}

func TestAppendEvent(t *testing.T) {
	t.Parallel()
	for _, ex := range eventExamples {
		t.Run(ex.name, func(t *testing.T) {
			wire, err := transcode.AppendEvent(nil, []byte(ex.json), ex.withDataJSON)
			if err != nil {
				t.Fatal(err)
			}
			got := new(runtimev1.SessionEvent)
			if err := proto.Unmarshal(wire, got); err != nil {
				t.Fatal(err)
			}
			assertEqual(t, build(t, "SessionEvent", ex.text), got)
		})
	}
}

func TestAppendEventRejectsAllButObjects(t *testing.T) {
	t.Parallel()
	for _, text := range []string{``, `null`, `[]`, `{}{}`, `{"id":}`, `{"id":"\x"}`, `{"type":"abort","data":{]}`, deltaEvent[:80]} {
		if wire, err := transcode.AppendEvent(nil, []byte(text), false); err == nil {
			t.Errorf("%s: got %q, want an error", text, wire)
		}
	}
}

func TestInternalEvent(t *testing.T) {
	t.Parallel()
	for eventType, want := range map[string]bool{"model.call_start": true, "session.idle": false, "never.seen": false} {
		if got := transcode.InternalEvent(eventType); got != want {
			t.Errorf("InternalEvent(%q) = %t", eventType, got)
		}
	}
}

func BenchmarkAppendEvent(b *testing.B) {
	for _, bc := range []struct{ name, event string }{{"delta", deltaEvent}, {"permission", permissionEvent}} {
		b.Run(bc.name, func(b *testing.B) {
			event := []byte(bc.event)
			wire, err := transcode.AppendEvent(nil, event, false) // Compiles the plans and sizes the buffer.
			b.ReportAllocs()
			b.SetBytes(int64(len(event)))
			for b.Loop() {
				wire, err = transcode.AppendEvent(wire[:0], event, false)
			}
			if err != nil {
				b.Fatal(err)
			}
		})
	}
}
