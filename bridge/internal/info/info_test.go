package info_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/copilotd/copilotd/bridge/internal/event"
	"github.com/copilotd/copilotd/bridge/internal/info"
	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
)

func summary(t *testing.T, text string) *v1.Session {
	t.Helper()
	s := &v1.Session{}
	if err := prototext.Unmarshal([]byte(text), s); err != nil {
		t.Fatal(err)
	}
	return s
}

func expect(t *testing.T, got *v1.Session, want string) {
	t.Helper()
	if diff := cmp.Diff(summary(t, want), got, protocmp.Transform()); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func said(eventType, data string, args ...any) *event.Event {
	return &event.Event{Type: eventType, Data: fmt.Appendf(nil, data, args...)}
}

func TestLoaded(t *testing.T) {
	result := []byte(`{"workspacePath":"/w","capabilities":{"ui":{"canvases":true},"extensions":true},
		"openCanvases":[{"instanceId":"i","icon":"/i.png","input":{"n":18446744073709551615}}]}`)
	const capabilities, input = `capabilities{ui{canvases:true} extensions:true} `, `input_json:'{"n":18446744073709551615}'`
	s := summary(t, `name:"kept" context{cwd:"/c" git_root:"/c" branch:"b"} capabilities{ui{elicitation:true}} open_canvases{instance_id:"old"}`)
	if !info.Loaded(s, result, true) || info.Loaded(s, result, true) {
		t.Error("want a change the first time only")
	}
	expect(t, s, `name:"kept" context{cwd:"/c" git_root:"/c" branch:"b"} workspace_path:"/w" `+
		capabilities+`open_canvases{instance_id:"i" icon:"/i.png" `+input+`}`)

	if !info.Loaded(s, result, false) {
		t.Error("losing host access changed nothing")
	}
	expect(t, s, `name:"kept" context{branch:"b"} `+capabilities+`open_canvases{instance_id:"i" `+input+`}`)
}

func TestApply(t *testing.T) {
	const (
		at       = `context{cwd:"/a" branch:"main"}`
		canvases = `open_canvases{instance_id:"1"} open_canvases{instance_id:"2"} `
	)
	for name, c := range map[string]struct {
		before string
		event  *event.Event
		after  string
	}{
		"start": {
			``, said("session.start", `{"context":{"cwd":"/a/b","gitRoot":"/a","repository":"o/r","branch":"x"}}`),
			`context{cwd:"/a/b" git_root:"/a" repository:"o/r" branch:"x"}`,
		},
		"resume elsewhere":         {at, said("session.resume", `{"context":{"cwd":"/b"}}`), `context{cwd:"/b"}`},
		"resume with no context":   {at, said("session.resume", `{}`), at},
		"a new branch":             {at, said("session.context_changed", `{"cwd":"/a","branch":"x"}`), `context{cwd:"/a" branch:"x"}`},
		"facts from Git to follow": {at, said("session.context_changed", `{"cwd":"/a","pendingGitContext":true}`), at},
		"title":                    {`name:"a"`, said("session.title_changed", `{"title":"b"}`), `name:"b"`},
		"broken text":              {``, said("session.title_changed", "{\"title\":\"a\xff\"}"), `name:"a\ufffd"`},
		"a sub-agent's title":      {``, &event.Event{Type: "session.title_changed", AgentID: "x", Data: []byte(`{"title":"b"}`)}, ``},
		"another type":             {``, said("assistant.message", `{"title":"b"}`), ``},
		"no data":                  {`name:"a"`, said("session.title_changed", ``), `name:"a"`},
		"capabilities": {
			`capabilities{ui{elicitation:true mcp_apps:true} extensions:true}`,
			said("capabilities.changed", `{"ui":{"mcpApps":false,"canvases":true}}`),
			`capabilities{ui{elicitation:true canvases:true} extensions:true}`,
		},
		"a new canvas": {canvases, said("session.canvas.opened", `{"instanceId":"0"}`), canvases + `open_canvases{instance_id:"0"}`},
		"a known canvas": {
			canvases, said("session.canvas.opened", `{"instanceId":"1","title":"t"}`),
			`open_canvases{instance_id:"1" title:"t"} open_canvases{instance_id:"2"}`,
		},
		"a large input":       {canvases, said("session.canvas.opened", `{"instanceId":"1","input":"%20000s"}`, ""), canvases},
		"a large canvas":      {canvases, said("session.canvas.opened", `{"instanceId":"1","url":"%20000s"}`, ""), `open_canvases{instance_id:"2"}`},
		"closing a canvas":    {canvases, said("session.canvas.closed", `{"instanceId":"1"}`), `open_canvases{instance_id:"2"}`},
		"closing no canvas":   {canvases, said("session.canvas.closed", `{"instanceId":"3"}`), canvases},
		"a canvas with no id": {canvases, said("session.canvas.opened", `{}`), canvases},
	} {
		t.Run(name, func(t *testing.T) {
			s := summary(t, c.before)
			if changed := info.Apply(s, c.event, true); changed != (c.before != c.after) {
				t.Errorf("changed is %v", changed)
			}
			expect(t, s, c.after)
		})
	}
}

func TestAPathAloneIsNoChangeWithoutHostAccess(t *testing.T) {
	s := &v1.Session{}
	if info.Apply(s, said("session.start", `{"context":{"cwd":"/a","gitRoot":"/a"}}`), false) || s.GetContext() != nil {
		t.Errorf("the summary is %v", s)
	}
}

func TestASummaryIsBoundedAndSendable(t *testing.T) {
	s, long := &v1.Session{}, "x"+strings.Repeat("é", 1<<19)
	info.Loaded(s, fmt.Appendf(nil, `{"workspacePath":%q}`, long), true)
	info.Apply(s, said("session.title_changed", `{"title":%q}`, long), true)
	info.Apply(s, said("session.context_changed", `{"cwd":%[1]q,"gitRoot":%[1]q,"repository":%[1]q,"branch":%[1]q}`, long), true)
	for i := range 100 {
		info.Apply(s, said("session.canvas.opened", `{"instanceId":"%d","url":"%16000s"}`, i, ""), true)
	}
	if wire, err := proto.Marshal(s); err != nil || len(wire) > 600<<10 {
		t.Errorf("%d bytes, %v", len(wire), err)
	}
	if open := s.GetOpenCanvases(); len(open) != 32 || open[31].GetInstanceId() != "99" {
		t.Errorf("%d canvases are open, want the latest 32", len(open))
	}
}
