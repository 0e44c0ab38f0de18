package e2e_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/go-json-experiment/json"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/copilotd/copilotd/bridge/transcode"
	optionsv1 "github.com/copilotd/copilotd/gen/copilotd/options/v1"
	_ "github.com/copilotd/copilotd/gen/copilotd/rpc/v1" // Registers the descriptors.
	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
	"github.com/copilotd/copilotd/tests/harness"
)

var rpcByWireName = sync.OnceValue(func() map[string]protoreflect.MethodDescriptor {
	all := map[string]protoreflect.MethodDescriptor{}
	for file := range protoregistry.GlobalFiles.RangeFiles {
		for i := range file.Services().Len() {
			methods := file.Services().Get(i).Methods()
			for j := range methods.Len() {
				if wire := proto.GetExtension(methods.Get(j).Options(), optionsv1.E_WireMethod).(string); wire != "" {
					all[wire] = methods.Get(j)
				}
			}
		}
	}
	return all
})

// invokeAs calls a derived method over gRPC. The request and the reply are written as the runtime's JSON.
func invokeAs(ctx context.Context, d *harness.Daemon, wire, params string) (string, error) {
	method := rpcByWireName()[wire]
	if method == nil {
		return "", fmt.Errorf("%s is not offered", wire)
	}
	request, response := dynamicpb.NewMessage(method.Input()), dynamicpb.NewMessage(method.Output())
	if err := transcode.Unmarshal([]byte(params), request); err != nil {
		return "", fmt.Errorf("%s: %w", params, err)
	}
	if err := d.Conn.Invoke(ctx, fmt.Sprintf("/%s/%s", method.Parent().FullName(), method.Name()), request, response); err != nil {
		return "", err
	}
	reply, err := transcode.Marshal(response)
	return string(reply), err
}

// sessionParams adds a session's id to the members of an object.
func sessionParams(id, members string) string {
	return "{" + strings.TrimSuffix(fmt.Sprintf(`"sessionId":%q,%s`, id, members), ",") + "}"
}

func (r *configRig) try(id, wire, format string, args ...any) harness.Result[string] {
	return harness.Try(invokeAs(harness.Context(r.t), r.Daemon, wire, sessionParams(id, fmt.Sprintf(format, args...))))
}

// rpc calls a method of a session, and returns its reply.
func (r *configRig) rpc(id, wire, format string, args ...any) string {
	r.t.Helper()
	return r.try(id, wire, format, args...).Must(r.t)
}

// serverRPC calls a method that names no session.
func (r *configRig) serverRPC(wire, format string, args ...any) harness.Result[string] {
	return harness.Try(invokeAs(harness.Context(r.t), r.Daemon, wire, "{"+fmt.Sprintf(format, args...)+"}"))
}

// throughCrashes runs a check, and again after the runtime is killed, and again after the daemon is.
func (r *configRig) throughCrashes(check func()) {
	r.t.Helper()
	check()
	r.killRuntimesAndWait()
	r.t.Log("after the runtime's death")
	check()
	r.Kill()
	r.Start()
	r.t.Log("after the daemon's death")
	check()
}

// killRuntimesAndWait returns once the daemon has noticed, since a call that is under way then is not made again.
func (r *configRig) killRuntimesAndWait() {
	r.KillRuntimes()
	harness.Eventually(r.t, "every session to be unloaded", func() bool {
		list := harness.Try(r.Client.ListSessions(harness.Context(r.t), &v1.ListSessionsRequest{})).Must(r.t)
		for _, s := range list.GetSessions() {
			if r.summary(s.GetSessionId()).GetLoaded() {
				return false
			}
		}
		return true
	})
}

func (r *configRig) summary(id string) *v1.Session {
	r.t.Helper()
	return harness.Try(r.Client.GetSession(harness.Context(r.t), &v1.GetSessionRequest{SessionId: id})).Must(r.t).GetSession()
}

// memberOf is a string in a reply.
func memberOf(t *testing.T, reply, name string) string {
	t.Helper()
	var members map[string]any
	if err := json.Unmarshal([]byte(reply), &members); err != nil {
		t.Fatal(err)
	}
	text, _ := members[name].(string)
	return text
}
