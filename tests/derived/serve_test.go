package derived_test

import (
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"

	rpcv1 "github.com/copilotd/copilotd/gen/copilotd/rpc/v1"
	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
	"github.com/copilotd/copilotd/mockmodel"
	"github.com/copilotd/copilotd/tests/harness"
)

func TestServing(t *testing.T) {
	t.Parallel()
	flags := harness.WithoutMethods(t, "models.getBuiltInCatalog", "session.plan.read")
	d := harness.Start(t, harness.StartModel(t, mockmodel.Default()), flags...)
	d.Create("s", &v1.SessionConfig{})
	ctx, modes := harness.Context(t), rpcv1.NewSessionModeServiceClient(d.Conn)

	t.Run("every service is healthy", func(t *testing.T) {
		for _, method := range methods() {
			request := &grpc_health_v1.HealthCheckRequest{Service: string(method.Parent().FullName())}
			if got := harness.Try(grpc_health_v1.NewHealthClient(d.Conn).Check(ctx, request)).Must(t); got.GetStatus() != grpc_health_v1.HealthCheckResponse_SERVING {
				t.Errorf("%s is %v", request.GetService(), got)
			}
		}
	})
	t.Run("a method that the runtime lacks is unimplemented", func(t *testing.T) {
		const reason = v1.ErrorReason_ERROR_REASON_METHOD_UNAVAILABLE
		harness.Try(rpcv1.NewModelsServiceClient(d.Conn).GetBuiltInCatalog(ctx, &rpcv1.ModelsServiceGetBuiltInCatalogRequest{})).
			Refused(t, codes.Unimplemented, reason)
		harness.Try(rpcv1.NewSessionPlanServiceClient(d.Conn).Read(ctx, &rpcv1.SessionPlanServiceReadRequest{SessionId: "s"})).
			Refused(t, codes.Unimplemented, reason)
		d.Ask("s", "Are you still there?")
	})
	t.Run("a bad request names its fault", func(t *testing.T) {
		fromANewerClient := &rpcv1.SessionModeServiceSetRequest{SessionId: "s", Mode: 1}
		fromANewerClient.ProtoReflect().SetUnknown(protowire.AppendVarint(protowire.AppendTag(nil, 999, protowire.VarintType), 1))
		for want, request := range map[string]*rpcv1.SessionModeServiceSetRequest{
			"session_id": {SessionId: "../s", Mode: 1},
			"required":   {SessionId: "s"},
			"999":        fromANewerClient,
		} {
			if _, err := modes.Set(ctx, request); status.Code(err) != codes.InvalidArgument || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want a refusal with %q", err, want)
			}
		}
	})
}
