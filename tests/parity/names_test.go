package parity

import (
	"os/exec"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	copilot "github.com/github/copilot-sdk/go"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	rpcv1 "github.com/copilotd/copilotd/gen/copilotd/rpc/v1"
	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
	"github.com/copilotd/copilotd/tests/harness"
)

// mapped are the SDK's types of which the page must account for every exported field and method.
var mapped = []any{
	&copilot.Client{}, &copilot.Session{}, &copilot.SessionUI{},
	&copilot.ClientOptions{}, &copilot.SessionConfig{}, &copilot.ResumeSessionConfig{}, &copilot.MessageOptions{},
	&copilot.SetModelOptions{}, &copilot.SessionHooks{}, &copilot.Tool{}, &copilot.ToolResult{},
}

// mentioned are those of which it names only some.
var mentioned = []any{
	&copilot.ProviderConfig{}, &copilot.NamedProviderConfig{}, &copilot.ProviderModelConfig{}, &copilot.CapiSessionOptions{},
	&copilot.GitHubMCPToolConfig{}, &copilot.ImageGenerationConfig{}, &copilot.SessionFSCapabilities{},
	&copilot.SectionOverride{}, &copilot.PreToolUseHookInput{}, &copilot.UserInputRequest{}, &copilot.ExitPlanModeRequest{},
}

// members lists exported fields and methods, as TYPE.MEMBER.
func members(values ...any) (names []string) {
	for _, value := range values {
		pointer := reflect.TypeOf(value)
		for field := range pointer.Elem().Fields() {
			if field.IsExported() {
				names = append(names, pointer.Elem().Name()+"."+field.Name)
			}
		}
		for method := range pointer.Methods() {
			names = append(names, pointer.Elem().Name()+"."+method.Name)
		}
	}
	return names
}

// daemonNames are copilotd's flags, services, methods, messages and enum values.
type daemonNames map[string]bool

func readDaemonNames(t *testing.T) daemonNames {
	names := daemonNames{string(new(rpcv1.SessionModelServiceGetCurrentRequest).ProtoReflect().Descriptor().ParentFile().Package()): true}
	help := harness.Try(exec.CommandContext(t.Context(), harness.Binary(), "serve", "--help").Output()).Must(t)
	for _, match := range regexp.MustCompile(`(?m)^ +(?:-\w, )?(--[a-z-]+)`).FindAllSubmatch(help, -1) {
		names[string(match[1])] = true
	}
	protoregistry.GlobalFiles.RangeFilesByPackage("copilotd.v1", func(file protoreflect.FileDescriptor) bool {
		for _, service := range all(file.Services()) {
			names[string(service.Name())] = true
			addNames(names, service.Methods())
		}
		for _, enum := range all(file.Enums()) {
			addNames(names, enum.Values())
		}
		addNames(names, file.Messages())
		return true
	})
	return names
}

type list[D protoreflect.Descriptor] interface {
	Len() int
	Get(int) D
}

func all[D protoreflect.Descriptor](l list[D]) (items []D) {
	for i := range l.Len() {
		items = append(items, l.Get(i))
	}
	return items
}

func addNames[D protoreflect.Descriptor](names daemonNames, l list[D]) {
	for _, d := range all(l) {
		names[string(d.Name())] = true
	}
}

// has also takes MESSAGE.PATH, a path of fields from the root message, and the type of an event.
func (names daemonNames) has(name, root string) bool {
	events := (&v1.Entry{}).ProtoReflect().Descriptor().Fields().ByName("event").Message()
	return names[name] || isField(name) || isField(root+"."+name) ||
		strings.Contains(name, ".") && events.Fields().ByName(protoreflect.Name(strings.ReplaceAll(name, ".", "_"))) != nil
}

func isField(path string) bool {
	parts := strings.Split(path, ".")
	found, _ := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName("copilotd.v1." + parts[0]))
	message, _ := found.(protoreflect.MessageDescriptor)
	for _, part := range parts[1:] {
		if message == nil || message.Fields().ByName(protoreflect.Name(part)) == nil {
			return false
		}
		message = message.Fields().ByName(protoreflect.Name(part)).Message()
	}
	return len(parts) > 1
}

// sdkMembers returns what a name stands for, if it is TYPE.MEMBER or a member of one of the types.
func sdkMembers(name string, types []string) []string {
	return slices.DeleteFunc(members(slices.Concat(mapped, mentioned)...), func(member string) bool {
		typeName, bare, _ := strings.Cut(member, ".")
		return member != name && (bare != name || !slices.Contains(types, typeName))
	})
}
