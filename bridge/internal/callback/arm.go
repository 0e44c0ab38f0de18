package callback

import (
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/copilotd/copilotd/bridge/internal/plan"
	"github.com/copilotd/copilotd/bridge/transcode"
	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
)

// armName is the name that a kind's arms have in Callback and in RespondRequest.
func armName(kind v1.CallbackKind) string {
	return strings.ToLower(strings.TrimPrefix(kind.String(), "CALLBACK_KIND_"))
}

func field(m proto.Message, name string) protoreflect.FieldDescriptor {
	return m.ProtoReflect().Descriptor().Fields().ByTextName(name)
}

// fill sets a message's arm from the runtime's JSON.
func fill(m proto.Message, arm string, data []byte) error {
	return transcode.Unmarshal(data, m.ProtoReflect().Mutable(field(m, arm)).Message().Interface())
}

// armOf returns a message's arm, or nil if another or none is set.
func armOf(m proto.Message, arm string) proto.Message {
	if f := field(m, arm); m.ProtoReflect().Has(f) {
		return m.ProtoReflect().Get(f).Message().Interface()
	}
	return nil
}

// decodeArm is Decode for a kind whose arm is the runtime's request as it comes.
func decodeArm(_ *plan.Plan, request Request, callback *v1.Callback) (Disposition, error) {
	return Disposition{}, fill(callback, armName(callback.GetKind()), request.Data)
}

// encodeArm is Encode for a kind whose arm is the request's result as it goes, and whose default is an error.
func encodeArm(callback *v1.Callback, answer *v1.RespondRequest) (any, error) {
	name := armName(callback.GetKind())
	if IsFailure(answer) {
		return refusal(answer), nil
	}
	arm := armOf(answer, name)
	if arm == nil {
		return nil, wrongArm(name)
	}
	return marshal(name, arm)
}
