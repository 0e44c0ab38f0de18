package runtime

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"testing"
)

// startCloud returns a pool whose runtime is logged in to a fake of GitHub, and the bodies of its requests for a task.
func startCloud(t *testing.T, args ...string) (*Pool, <-chan string) {
	tasks := make(chan string, 10)
	github := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/copilot_internal/user":
			fmt.Fprintf(w, `{"login":"octocat","copilot_plan":"individual","chat_enabled":true,"endpoints":{"api":"http://%s"}}`, r.Host)
		case "/agents/tasks":
			body, _ := io.ReadAll(r.Body) // A short one fails the test.
			tasks <- string(body)
			fallthrough
		default:
			http.NotFound(w, r)
		}
	}))
	t.Cleanup(github.Close)
	config := realConfig(t)
	config.Args, config.Env = args, []string{"COPILOT_OFFLINE=false", "LOGIN=gho_made-up", "NO_PROXY=127.0.0.1", "no_proxy=127.0.0.1"}
	for _, name := range []string{
		"COPILOT_API_URL", "COPILOT_DEBUG_GITHUB_API_URL", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "http_proxy", "https_proxy", "all_proxy",
	} {
		config.Env = append(config.Env, name+"="+github.URL)
	}
	return realPool(t, config), tasks
}

// These are the reasons for which the daemon refuses cloud sessions. A release that fails this test may allow them.
func TestRealRuntimeCannotGovernACloudSession(t *testing.T) {
	create := func(p *Pool, params object) error {
		all := object{"cloud": object{"repository": object{"owner": "o", "name": "r"}}}
		maps.Copy(all, params)
		return p.Call(t.Context(), "session.create", all, nil)
	}
	anonymous, _ := startCloud(t)
	wantLine(t, create(anonymous, object{"gitHubToken": "gho_made-up"}), "requires authentication")

	p, tasks := startCloud(t, "--auth-token-env", "LOGIN")
	wantLine(t, create(p, object{"sessionId": "s"}), "Cannot specify sessionId")
	wantLine(t, create(p, object{"managedSettings": object{}}), "not supported for cloud")
	for name, value := range (object{"requestPermission": true, "hooks": true, "tools": []object{{"name": "a", "description": "b"}}}) {
		wantLine(t, create(p, object{name: value}), "Unhandled method")
	}
	_ = create(p, object{"model": "m", "availableTools": []string{}, "systemMessage": object{"content": "c"}}) // The fake makes no task.
	if len(tasks) != 1 {
		t.Fatalf("GitHub was asked for %d tasks, want 1", len(tasks))
	}
	if task := <-tasks; task != `{"repositories":[{"owner":"o","name":"r"}]}` {
		t.Errorf("GitHub was sent %s", task)
	}
}
