package operator

import (
	"context"
	"slices"
	"testing"

	"google.golang.org/grpc"

	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
)

// threePages stands in for a daemon with thousands of sessions. Each page has one item, named by the page's token.
type threePages struct {
	v1.ClientServiceClient
	v1.SessionServiceClient
}

var nextPage = map[string]string{"": "second", "second": "third"}

func (threePages) ListSessions(_ context.Context, r *v1.ListSessionsRequest, _ ...grpc.CallOption) (*v1.ListSessionsResponse, error) {
	return &v1.ListSessionsResponse{Sessions: []*v1.Session{{SessionId: r.GetPageToken()}}, NextPageToken: nextPage[r.GetPageToken()]}, nil
}

func (threePages) ListCallbacks(_ context.Context, r *v1.ListCallbacksRequest, _ ...grpc.CallOption) (*v1.ListCallbacksResponse, error) {
	return &v1.ListCallbacksResponse{NextPageToken: nextPage[r.GetPageToken()], Callbacks: []*v1.Callback{
		{SessionId: "work", Kind: v1.CallbackKind_CALLBACK_KIND_TOOL},
		{SessionId: r.GetPageToken(), Kind: v1.CallbackKind_CALLBACK_KIND_PERMISSION},
	}}, nil
}

func TestListsReadEveryPage(t *testing.T) {
	d := &daemon{service: threePages{}, sessions: threePages{}}
	sessions, err := d.allSessions(t.Context())
	wantEveryPage(t, sessions, err)
	permissions, err := d.permissions(t.Context(), "")
	wantEveryPage(t, permissions, err)
}

func wantEveryPage[M interface{ GetSessionId() string }](t *testing.T, items []M, err error) {
	t.Helper()
	var ids []string
	for _, item := range items {
		ids = append(ids, item.GetSessionId())
	}
	if err != nil || !slices.Equal(ids, []string{"", "second", "third"}) {
		t.Errorf("got %q, %v", ids, err)
	}
}
