// Package derived_test calls the methods of copilotd.rpc.v1 on the real runtime, through the built daemon.
package derived_test

import (
	"sync"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	optionsv1 "github.com/copilotd/copilotd/gen/copilotd/options/v1"
	_ "github.com/copilotd/copilotd/gen/copilotd/rpc/v1"
	"github.com/copilotd/copilotd/tests/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// methods has every derived method by its wire name.
var methods = sync.OnceValue(func() map[string]protoreflect.MethodDescriptor {
	all := map[string]protoreflect.MethodDescriptor{}
	protoregistry.GlobalFiles.RangeFilesByPackage("copilotd.rpc.v1", func(file protoreflect.FileDescriptor) bool {
		if file.Services().Len() == 0 {
			return true
		}
		service := file.Services().Get(0)
		for i := range service.Methods().Len() {
			method := service.Methods().Get(i)
			if wire := proto.GetExtension(method.Options(), optionsv1.E_WireMethod).(string); wire != "" {
				all[wire] = method
			}
		}
		return true
	})
	return all
})

func fullName(method protoreflect.MethodDescriptor) string {
	return "/" + string(method.Parent().FullName()) + "/" + string(method.Name())
}
