package server

import (
	"context"
	"strings"

	middleware "github.com/grpc-ecosystem/go-grpc-middleware/v2"
	"google.golang.org/grpc"

	"github.com/copilotd/copilotd/bridge/fault"
)

// isProbe reports whether a method is the health service's, which a kubelet or a proxy calls with no identity.
func isProbe(method string) bool { return strings.HasPrefix(method, "/grpc.health.v1.Health/") }

// admit returns the context of a call whose caller is known. It ends, with the reason as its cause, if the identity does.
func (e *edge) admit(ctx context.Context) (context.Context, context.CancelCauseFunc, error) {
	ctx, end := context.WithCancelCause(ctx)
	principal, err := e.Authenticator.Authenticate(ctx, end)
	if err != nil {
		return ctx, end, err
	}
	tenant := e.Tenants[principal.Tenant]
	if tenant == nil {
		return ctx, end, fault.Unauthenticated.New("the caller's tenant is not served here")
	}
	return context.WithValue(ctx, callerKey{}, &caller{principal, tenant}), end, nil
}

func (e *edge) gateUnary(ctx context.Context, request any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
	if isProbe(info.FullMethod) {
		return next(ctx, request)
	}
	ctx, end, err := e.admit(ctx)
	defer end(nil)
	if err != nil {
		return nil, err
	}
	response, err := next(ctx, request)
	return response, orCause(ctx, err)
}

func (e *edge) gateStream(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, next grpc.StreamHandler) error {
	if isProbe(info.FullMethod) {
		return next(service, stream)
	}
	ctx, end, err := e.admit(stream.Context())
	defer end(nil)
	if err != nil {
		return err
	}
	return orCause(ctx, next(service, &middleware.WrappedServerStream{ServerStream: stream, WrappedContext: ctx}))
}
