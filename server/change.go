package server

import (
	"context"

	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
)

func (c *clientService) ResumeSession(ctx context.Context, request *v1.ResumeSessionRequest) (*v1.ResumeSessionResponse, error) {
	session, err := tenantOf(ctx).ResumeSession(ctx, request)
	return &v1.ResumeSessionResponse{Session: session}, err
}

func (s *sessionService) SetModel(ctx context.Context, request *v1.SetModelRequest) (*v1.SetModelResponse, error) {
	return tenantOf(ctx).SetModel(ctx, request)
}

func (s *sessionService) SetTools(ctx context.Context, request *v1.SetToolsRequest) (*v1.SetToolsResponse, error) {
	return tenantOf(ctx).SetTools(ctx, request)
}

func (s *sessionService) UpdateSession(ctx context.Context, request *v1.UpdateSessionRequest) (*v1.UpdateSessionResponse, error) {
	return tenantOf(ctx).UpdateSession(ctx, request)
}

func (s *sessionService) Log(ctx context.Context, request *v1.LogRequest) (*v1.LogResponse, error) {
	return tenantOf(ctx).Log(ctx, request)
}

func (s *sessionService) Disconnect(ctx context.Context, request *v1.DisconnectRequest) (*v1.DisconnectResponse, error) {
	return tenantOf(ctx).Disconnect(ctx, request.GetSessionId())
}

func (s *sessionService) Elicit(ctx context.Context, request *v1.ElicitRequest) (*v1.ElicitResponse, error) {
	return waitForPerson(ctx, s.edge, tenantOf(ctx).Elicit, request)
}

func (s *sessionService) Confirm(ctx context.Context, request *v1.ConfirmRequest) (*v1.ConfirmResponse, error) {
	return waitForPerson(ctx, s.edge, tenantOf(ctx).Confirm, request)
}

func (s *sessionService) Select(ctx context.Context, request *v1.SelectRequest) (*v1.SelectResponse, error) {
	return waitForPerson(ctx, s.edge, tenantOf(ctx).Select, request)
}

func (s *sessionService) Input(ctx context.Context, request *v1.InputRequest) (*v1.InputResponse, error) {
	return waitForPerson(ctx, s.edge, tenantOf(ctx).Input, request)
}

// waitForPerson makes a call that can take hours, and so must not hold up a shutdown.
func waitForPerson[Q, R any](ctx context.Context, e *edge, call func(context.Context, Q) (R, error), request Q) (R, error) {
	ctx, cancel := e.untilDrain(ctx)
	defer cancel(nil)
	response, err := call(ctx, request)
	return response, orCause(ctx, err)
}
