package access_test

import (
	"strings"
	"testing"

	"github.com/copilotd/copilotd/bridge/access"
)

func allowList(t *testing.T, patterns ...string) access.AllowList {
	t.Helper()
	list, err := access.ParseAllowList(patterns)
	if err != nil {
		t.Fatal(err)
	}
	return list
}

func TestAllowList(t *testing.T) {
	for pattern, urls := range map[string]struct{ allowed, refused []string }{
		"https://mcp.example.com/team/": {
			allowed: []string{
				"https://mcp.example.com/team", "https://MCP.example.com:443/team/a%20b?next=../x", "https://mcp.example.com/team/v1.2/",
			},
			refused: []string{
				"http://mcp.example.com/team", "https://mcp.example.com:8443/team", "https://mcp.example.com/teammate",
				"https://mcp.example.com", "https://mcp.example.com?/team", "https://mcp.example.com.other.test/team",
				"https://mcp.example.com/team/../admin", "https://mcp.example.com/team/%2E%2e/admin", "https://mcp.example.com/team/..;/admin",
				"https://mcp.example.com/team/..%2fadmin", `https://mcp.example.com/team/..\admin`, "https://mcp.example.com/team/.\t./admin",
				"https://mcp.example.com@other.test/team", `https://other.test\@mcp.example.com/team`, " https://mcp.example.com/team",
				"https://mcp.example.com/team/.. ", "https://mcp.example.com/team\n",
			},
		},
		"https://*.example.com": {
			allowed: []string{"https://a.example.com", "https://a.b.example.com/x/../y"},
			refused: []string{
				"https://example.com", "https://.example.com", "https://notexample.com", "https://other.test/.example.com",
				"https://other.test#.example.com", `https://other.test\.example.com`, "https://other.test\uff0f.example.com",
			},
		},
		"http://127.0.0.1:*": {
			allowed: []string{"http://127.0.0.1", "http://127.0.0.1:8080/v1"},
			refused: []string{"http://127.0.0.10", "http://localhost:8080", "http://127.0.0.1:80@other.test"},
		},
		"http://[::1]:8080": {allowed: []string{"http://[::1]:8080/"}, refused: []string{"http://[::1]", "http://[::2]:8080"}},
		"https://*":         {allowed: []string{"https://any.test/x"}, refused: []string{"http://any.test", "https://any.test:22", "https://"}},
	} {
		list := allowList(t, pattern)
		for _, url := range urls.allowed {
			if !list.Allows(url) {
				t.Errorf("%s refuses %q", pattern, url)
			}
		}
		for _, url := range urls.refused {
			if list.Allows(url) {
				t.Errorf("%s allows %q", pattern, url)
			}
		}
	}
}

func TestAPatternThatCouldMisleadIsRefused(t *testing.T) {
	for _, pattern := range []string{
		"", "*", "example.com", "ftp://example.com", "https://*example.com", "https://a.*.com", "https://user@example.com",
		"https://example.com/*", "https://example.com?a=b", "https://example.com/a/../b", "https://Example.com", "https://example.com:0",
	} {
		if _, err := access.ParseAllowList([]string{pattern}); err == nil || !strings.Contains(err.Error(), `"`+pattern+`"`) {
			t.Errorf("%q gave %v", pattern, err)
		}
	}
}
