package server

import (
	"context"
	"fmt"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/copilotd/copilotd/bridge/fault"
	optionsv1 "github.com/copilotd/copilotd/gen/copilotd/options/v1"
	_ "github.com/copilotd/copilotd/gen/copilotd/rpc/v1" // Registers the descriptors that are served here.
)

const derivedPackage = "copilotd.rpc.v1"

// registerDerived serves every method of the derived package from its descriptor, so that a new one needs no code.
func (e *edge) registerDerived(to grpc.ServiceRegistrar) error {
	for _, service := range derivedServices() {
		desc := &grpc.ServiceDesc{ServiceName: string(service.FullName()), Metadata: service.ParentFile().Path()}
		for i := range service.Methods().Len() {
			method := service.Methods().Get(i)
			request, err := protoregistry.GlobalTypes.FindMessageByName(method.Input().FullName())
			if err != nil {
				return fmt.Errorf("find the request of %s: %w", method.FullName(), err)
			}
			m := &derivedMethod{
				edge: e, descriptor: method, request: request,
				info: grpc.UnaryServerInfo{FullMethod: "/" + desc.ServiceName + "/" + string(method.Name())},
			}
			desc.Methods = append(desc.Methods, grpc.MethodDesc{MethodName: string(method.Name()), Handler: m.handle})
		}
		to.RegisterService(desc, nil)
	}
	return nil
}

func derivedServices() (services []protoreflect.ServiceDescriptor) {
	protoregistry.GlobalFiles.RangeFilesByPackage(derivedPackage, func(file protoreflect.FileDescriptor) bool {
		for i := range file.Services().Len() {
			services = append(services, file.Services().Get(i))
		}
		return true
	})
	return services
}

type derivedMethod struct {
	*edge
	descriptor protoreflect.MethodDescriptor
	request    protoreflect.MessageType
	info       grpc.UnaryServerInfo
}

func (m *derivedMethod) handle(_ any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) { //nolint:revive // The order is gRPC's.
	request, info := m.request.New().Interface(), m.info
	if err := decode(request); err != nil {
		return nil, err
	}
	return intercept(ctx, request, &info, m.invoke)
}

func (m *derivedMethod) invoke(ctx context.Context, request any) (any, error) {
	if !proto.HasExtension(m.descriptor.Options(), optionsv1.E_WireMethod) {
		return nil, fault.MethodUnavailable.New("copilotd no longer offers this method")
	}
	// Some methods wait for longer than a shutdown waits for them.
	ctx, cancel := m.untilDrain(ctx)
	defer cancel(nil)
	response, err := tenantOf(ctx).Invoke(ctx, m.descriptor, request.(proto.Message))
	return response, orCause(ctx, err)
}
