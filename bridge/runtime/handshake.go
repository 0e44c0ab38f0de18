package runtime

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/copilotd/copilotd/bridge/jsonrpc"
)

// minStartTimeout keeps a short ping timeout from failing a slow first start.
const minStartTimeout = 10 * time.Second

// greeting is what a runtime says of itself.
type greeting struct {
	Version         string `json:"version"`
	ProtocolVersion int    `json:"protocolVersion"`
}

// handshake returns an *ending if the runtime is alive but unfit.
func handshake(ctx context.Context, conn *jsonrpc.Conn, timeout time.Duration) (greeting, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	hello, err := greet(ctx, conn)
	switch {
	case errors.Is(err, jsonrpc.ErrClosed), errors.Is(err, context.Canceled):
		return hello, err
	case errors.Is(err, context.DeadlineExceeded):
		return hello, &ending{what: fmt.Sprintf("did not answer the handshake within %v", timeout)}
	case err != nil:
		return hello, &ending{what: "refused the handshake", detail: err}
	case hello.ProtocolVersion != ProtocolVersion:
		return hello, &ending{what: fmt.Sprintf("speaks protocol %d, not %d", hello.ProtocolVersion, ProtocolVersion)}
	}
	return hello, nil
}

func greet(ctx context.Context, conn *jsonrpc.Conn) (hello greeting, err error) {
	err = conn.Call(ctx, "connect", map[string]any{
		"supportedTaskKinds": []string{"agent", "client", "shell"},
		"clientInfo":         map[string]string{"extensionName": "copilotd"},
	}, &hello)
	// An older runtime has no connect, and gives its protocol in answer to a ping.
	if refusal, ok := errors.AsType[*jsonrpc.Error](err); ok && refusal.Code == jsonrpc.CodeMethodNotFound {
		err = conn.Call(ctx, "ping", nil, &hello)
	}
	return hello, err
}
