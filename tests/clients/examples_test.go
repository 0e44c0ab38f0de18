//go:build polyglot

package clients_test

import (
	"context"
	"errors"
	"os/exec"
	"strings"
	"testing"

	"github.com/copilotd/copilotd/mockmodel"
	"github.com/copilotd/copilotd/tests/harness"
)

func TestBareStubs(t *testing.T) {
	t.Parallel()
	for language, command := range map[string][]string{
		"ruby": {"ruby", "weather.rb"},
		"rust": {"build/weather"},
		"cpp":  {"build/weather"},
	} {
		t.Run(language, func(t *testing.T) {
			t.Parallel()
			build(t, "examples/"+language, "build")
			example := func(t *testing.T, d *harness.Daemon) (string, error) {
				process := exec.CommandContext(harness.Context(t), command[0], command[1:]...)
				process.Args = append(process.Args, startProxy(t, d).Addr().String())
				process.Dir = clientsPath(t, "examples", language)
				out, err := process.CombinedOutput()
				return string(out), err
			}
			wantFailure := func(t *testing.T, d *harness.Daemon, cause string) {
				out, err := example(t, d)
				if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 1 || !strings.Contains(out, cause) {
					t.Errorf("the example ended with %v and printed %q, want status 1 and %q", err, out, cause)
				}
			}

			t.Run("complete a turn", func(t *testing.T) {
				out, err := example(t, harness.Start(t, harness.StartModel(t, weatherModel())))
				if want := "Approved weather.\n" + weatherAnswer; err != nil || out != want {
					t.Errorf("the example ended with %v and printed %q, want %q", err, out, want)
				}
			})
			t.Run("report a refused stream", func(t *testing.T) {
				wantFailure(t, harness.StartConfig(t, nil, "tenants: {closed: {principals: []}}"), "credential")
			})
			t.Run("report a failed turn", func(t *testing.T) {
				wantFailure(t, harness.Start(t, harness.StartModel(t, weatherModel()), "--turn-model-calls", "1"), "model calls")
			})
		})
	}
}

const weatherAnswer = `The tool returned "It is sunny in Oslo.".` + "\n"

// weatherModel calls the tool for Oslo, and quotes its result.
func weatherModel() mockmodel.Responder {
	return func(ctx context.Context, request mockmodel.Request) mockmodel.Reply {
		if len(request.ToolResults()) > 0 {
			return mockmodel.Default()(ctx, request)
		}
		return mockmodel.Reply{ToolCalls: []mockmodel.ToolCall{{Name: "weather", Arguments: `{"city":"Oslo"}`}}}
	}
}

// Ruby finds a message's fields by method_missing, so a method that every message has hides a field of its name.
func TestBareStubsHaveNoFieldThatRubyHides(t *testing.T) {
	t.Parallel()
	build(t, "examples/ruby", "build")
	const script = `
		Dir.glob("copilotd/**/*.rb", base: "build") { |file| require file }
		taken = Google::Protobuf::Duration.instance_methods.map(&:to_s) - ["trust"] # Gone since Ruby 3.2.
		messages = ObjectSpace.each_object(Class).select { |type| type.name&.start_with?("Copilotd::") && type.respond_to?(:descriptor) }
		abort "found no messages" if messages.empty?
		messages.each do |type|
			names = type.descriptor.map(&:name) + type.descriptor.to_enum(:each_oneof).map(&:name)
			(names & taken).each { |name| puts "#{type}.#{name}" }
		end`
	if hidden := run(t, clientsPath(t, "examples", "ruby"), "ruby", "-Ibuild", "-e", script); hidden != "" {
		t.Errorf("Ruby cannot read these as attributes:\n%s", hidden)
	}
}
