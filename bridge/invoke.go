package bridge

import (
	"context"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/copilotd/copilotd/bridge/fault"
	"github.com/copilotd/copilotd/bridge/internal/machine"
	"github.com/copilotd/copilotd/bridge/internal/plan"
	"github.com/copilotd/copilotd/bridge/transcode"
	optionsv1 "github.com/copilotd/copilotd/gen/copilotd/options/v1"
)

// Invoke makes the call that a method of copilotd.rpc.v1 stands for.
func (t *Tenant) Invoke(ctx context.Context, method protoreflect.MethodDescriptor, request proto.Message) (proto.Message, error) {
	wire := proto.GetExtension(method.Options(), optionsv1.E_WireMethod).(string)
	output, err := protoregistry.GlobalTypes.FindMessageByName(method.Output().FullName())
	if err != nil {
		return nil, err
	}
	var values map[string]jsontext.Value
	text, err := transcode.Marshal(request)
	if err == nil {
		err = json.Unmarshal(text, &values)
	}
	if err != nil {
		return nil, fault.InvalidRequest.New("%v", err)
	}
	params := plan.Params{}
	for name, value := range values {
		params[name] = value
	}
	var result jsontext.Value
	if named, ok := request.(interface{ GetSessionId() string }); ok {
		result, err = withSession(t, named.GetSessionId(), func(s *session) (jsontext.Value, error) {
			return s.runErrand(ctx, machine.Errand{Method: wire, Params: params, Long: true})
		})
	} else {
		err = t.callFault("do "+wire, t.pool.Call(ctx, wire, params, &result))
	}
	if err != nil {
		return nil, err
	}
	response := output.New().Interface()
	return response, transcode.Unmarshal(result, response)
}
