package main

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"net/url"
	"os"
	"reflect"
	"strings"
	"time"

	"github.com/alecthomas/kong"
	"github.com/dustin/go-humanize"

	"github.com/copilotd/copilotd/bridge"
	runtimev1 "github.com/copilotd/copilotd/gen/copilotd/runtime/v1"
)

// Secrets come from the environment or a file. A flag would show them to every user of the host.
const (
	apiKeyVariable      = "COPILOTD_PROVIDER_API_KEY"
	gitHubTokenVariable = "COPILOT_GITHUB_TOKEN"
)

type modelFlags struct {
	ProviderURL        string `name:"provider-url" placeholder:"URL" help:"Base URL of the model's endpoint. Without one, COPILOT_GITHUB_TOKEN reaches GitHub's models."`
	ProviderType       string `enum:"openai,azure,anthropic" default:"openai" help:"The API that the endpoint speaks: ${enum}."`
	ProviderAPIKeyFile string `name:"provider-api-key-file" placeholder:"FILE" help:"File that holds the endpoint's API key. It may instead be in COPILOTD_PROVIDER_API_KEY."`
	Model              string `placeholder:"NAME" help:"Model for sessions that name none."`
}

var providerTypes = map[string]runtimev1.ProviderConfigType{
	"openai":    runtimev1.ProviderConfigType_PROVIDER_CONFIG_TYPE_OPENAI,
	"azure":     runtimev1.ProviderConfigType_PROVIDER_CONFIG_TYPE_AZURE,
	"anthropic": runtimev1.ProviderConfigType_PROVIDER_CONFIG_TYPE_ANTHROPIC,
}

func (f modelFlags) settings() (bridge.Settings, error) {
	settings := bridge.Settings{Model: f.Model}
	if f.ProviderURL == "" {
		settings.GitHubToken = strings.TrimSpace(os.Getenv(gitHubTokenVariable))
		return settings, nil
	}
	switch u, err := url.Parse(f.ProviderURL); {
	case err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https":
		return settings, errors.New("--provider-url must be an http or https URL, such as https://models.example.com/v1")
	case u.User != nil:
		return settings, fmt.Errorf("--provider-url must not hold credentials: put the key in %s", apiKeyVariable)
	}
	settings.Provider = &runtimev1.ProviderConfig{Type: providerTypes[f.ProviderType], BaseUrl: f.ProviderURL}
	key, err := f.apiKey()
	if key != "" {
		settings.Provider.ApiKey = &key
	}
	return settings, err
}

func (f modelFlags) apiKey() (string, error) {
	if f.ProviderAPIKeyFile == "" {
		return strings.TrimSpace(os.Getenv(apiKeyVariable)), nil
	}
	content, err := os.ReadFile(f.ProviderAPIKeyFile)
	if err != nil {
		return "", fmt.Errorf("--provider-api-key-file: %w", err)
	}
	key := strings.TrimSpace(strings.TrimPrefix(string(content), "\ufeff"))
	if key == "" || strings.ContainsAny(key, "\r\n") {
		return "", fmt.Errorf("--provider-api-key-file: %s must hold the key alone, on one line", f.ProviderAPIKeyFile)
	}
	return key, nil
}

type runtimeFlags struct {
	RuntimePath        string        `placeholder:"FILE" help:"The runtime's executable. Default: COPILOT_CLI_PATH, else the pinned version, installed if need be."`
	SessionsPerRuntime int           `default:"64" help:"Loaded sessions in one runtime process."`
	RuntimeMaxMemory   byteSize      `default:"2GiB" help:"Resident memory above which a runtime process is replaced between turns."`
	RuntimePingTimeout time.Duration `default:"20s" help:"How long a runtime process may fail to answer before it is killed."`
	MaxLoadedSessions  int           `default:"256" help:"Sessions kept loaded. Beyond it, those idle longest are unloaded."`
	IdleTimeout        time.Duration `default:"10m" help:"How long an idle session stays loaded."`
}

type limitFlags struct {
	MaxRequestSize  byteSize      `default:"32MiB" help:"Largest request message."`
	MaxPromptSize   byteSize      `default:"4MiB" help:"Largest prompt."`
	MaxJSONDepth    int           `name:"max-json-depth" default:"100" help:"Deepest nesting of a *_json field, at most 100."`
	MaxQueuedTurns  int           `default:"100" help:"Queued turns in one session."`
	DecisionTimeout time.Duration `default:"24h" help:"Deadline of a decision, such as a permission."`
	ToolTimeout     time.Duration `default:"10m" help:"Deadline of a tool call, unless extended."`
	LeaseGrace      time.Duration `default:"10s" help:"How long work waits for its client to reconnect."`
	Heartbeat       time.Duration `default:"15s" help:"Interval of heartbeats on streams."`
	TurnSilence     time.Duration `default:"5m" help:"Longest time that a turn may go without an event."`
	TurnDuration    time.Duration `default:"2h" help:"Longest time that a turn may work."`
	TurnModelCalls  int           `default:"500" help:"Most model calls in one turn."`
}

// maxJSONDepth leaves room for the envelope within what the runtime can parse.
const maxJSONDepth = 100

// checkPositive refuses a zero or negative value for every numeric flag whose default is positive.
func checkPositive(flags []*kong.Flag) error {
	for _, flag := range flags {
		if kind := flag.Target.Kind(); kind != reflect.Int && kind != reflect.Int64 || flag.Target.Type() == reflect.TypeFor[slog.Level]() {
			continue
		}
		if value := flag.Target.Int(); value < 0 || value == 0 && flag.HasDefault {
			return fmt.Errorf("--%s must be above zero", flag.Name)
		}
	}
	return nil
}

// byteSize is a flag such as 512MiB.
type byteSize int

func (b *byteSize) UnmarshalText(text []byte) error {
	size, err := humanize.ParseBytes(string(text))
	if err != nil || size > math.MaxInt {
		return fmt.Errorf("%q is not a size such as 512MiB", text)
	}
	*b = byteSize(size)
	return nil
}

type logFlags struct {
	LogLevel  slog.Level `default:"info" help:"Least severe level to log: debug, info, warn or error."`
	LogFormat string     `enum:"text,json" default:"text" help:"Format of the log on standard error: ${enum}."`
}

func (f logFlags) logger(out io.Writer) *slog.Logger {
	options := &slog.HandlerOptions{Level: f.LogLevel}
	if f.LogFormat == "json" {
		return slog.New(slog.NewJSONHandler(out, options))
	}
	return slog.New(slog.NewTextHandler(out, options))
}
