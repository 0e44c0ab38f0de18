package transcode_test

import (
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/copilotd/copilotd/bridge/transcode"
	runtimev1 "github.com/copilotd/copilotd/gen/copilotd/runtime/v1"
)

func ExampleAppendEvent() {
	wire, err := transcode.AppendEvent(nil, []byte(`{"type":"assistant.message_delta","data":{"deltaContent":"Hi"}}`), false)
	if err != nil {
		panic(err)
	}
	var event runtimev1.SessionEvent
	if err := proto.Unmarshal(wire, &event); err != nil {
		panic(err)
	}
	fmt.Println(event.GetAssistantMessageDelta().GetDeltaContent())
	// Output: Hi
}
