package transcode_test

import (
	_ "embed"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/testing/protocmp"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"
	_ "google.golang.org/protobuf/types/known/durationpb"

	_ "github.com/copilotd/copilotd/gen/copilotd/rpc/v1"
	runtimev1 "github.com/copilotd/copilotd/gen/copilotd/runtime/v1"
)

//go:embed testdata/shapes.txt
var shapesText string

// shapes is built at run time, so that the tests need no protobuf compiler.
var shapes = sync.OnceValue(func() protoreflect.FileDescriptor {
	file := &descriptorpb.FileDescriptorProto{
		Name: new("shapes.proto"), Package: new("shapes"), Syntax: new("proto3"),
		Dependency: []string{"google/protobuf/duration.proto", "google/protobuf/timestamp.proto"},
	}
	for block := range strings.SplitSeq(strings.TrimSpace(shapesText), "\n\n") {
		lines := strings.Split(block, "\n")
		if strings.HasPrefix(block, "enum") {
			file.EnumType = append(file.EnumType, parseEnum(lines))
		} else if strings.HasPrefix(block, "message") {
			file.MessageType = append(file.MessageType, parseMessage(lines))
		}
	}
	fd, err := protodesc.NewFile(file, protoregistry.GlobalFiles)
	if err != nil {
		panic(err)
	}
	return fd
})

var optionName = regexp.MustCompile(`(\w+): `)

func parseLine(line string, options proto.Message) []string {
	words, text, _ := strings.Cut(line, "|")
	text = optionName.ReplaceAllString(text, "[copilotd.options.v1.$1]: ")
	if err := prototext.Unmarshal([]byte(text), options); err != nil {
		panic(err)
	}
	return strings.Fields(words)
}

func parseEnum(lines []string) *descriptorpb.EnumDescriptorProto {
	e := &descriptorpb.EnumDescriptorProto{Name: &strings.Fields(lines[0])[1]}
	for i, line := range lines[1:] {
		v := &descriptorpb.EnumValueDescriptorProto{Number: new(int32(i)), Options: &descriptorpb.EnumValueOptions{}}
		v.Name = &parseLine(line, v.Options)[0]
		e.Value = append(e.Value, v)
	}
	return e
}

func parseMessage(lines []string) *descriptorpb.DescriptorProto {
	m := &descriptorpb.DescriptorProto{Options: &descriptorpb.MessageOptions{}}
	m.Name = &parseLine(lines[0], m.Options)[1]
	if strings.Contains(strings.Join(lines, ""), " oneof ") {
		m.OneofDecl = []*descriptorpb.OneofDescriptorProto{{Name: new("arm")}}
	}
	for i, line := range lines[1:] {
		m.Field = append(m.Field, parseField(m, line, i+1))
	}
	return m
}

func parseField(m *descriptorpb.DescriptorProto, line string, number int) *descriptorpb.FieldDescriptorProto {
	options := &descriptorpb.FieldOptions{}
	words := parseLine(line, options)
	typ, name := words[len(words)-2], words[len(words)-1]
	f := newField(typ, name, number)
	switch words[0] {
	case "oneof":
		f.OneofIndex = new(int32(0))
	case "optional":
		f.Proto3Optional, f.OneofIndex = new(true), new(int32(len(m.OneofDecl)))
		m.OneofDecl = append(m.OneofDecl, &descriptorpb.OneofDescriptorProto{Name: new("_" + name)})
	case "map":
		entry := strings.ToUpper(name[:1]) + name[1:] + "Entry"
		m.NestedType = append(m.NestedType, &descriptorpb.DescriptorProto{
			Name: &entry, Options: &descriptorpb.MessageOptions{MapEntry: new(true)},
			Field: []*descriptorpb.FieldDescriptorProto{newField("string", "key", 1), newField(typ, "value", 2)},
		})
		f = newField(entry, name, number)
		fallthrough
	case "repeated":
		f.Label = descriptorpb.FieldDescriptorProto_LABEL_REPEATED.Enum()
	}
	f.Options = options
	return f
}

func newField(typ, name string, number int) *descriptorpb.FieldDescriptorProto {
	f := &descriptorpb.FieldDescriptorProto{Name: &name, Number: new(int32(number))}
	if scalar, ok := descriptorpb.FieldDescriptorProto_Type_value["TYPE_"+strings.ToUpper(typ)]; ok {
		f.Type = descriptorpb.FieldDescriptorProto_Type(scalar).Enum()
	} else {
		f.TypeName = &typ
	}
	return f
}

// allMessages returns every derived message and every fixture.
func allMessages() []protoreflect.MessageDescriptor {
	var all []protoreflect.MessageDescriptor
	files := []protoreflect.FileDescriptor{
		shapes(), runtimev1.File_copilotd_runtime_v1_events_proto, runtimev1.File_copilotd_runtime_v1_types_proto,
	}
	var services []protoreflect.FileDescriptor
	protoregistry.GlobalFiles.RangeFilesByPackage("copilotd.rpc.v1", func(file protoreflect.FileDescriptor) bool {
		services = append(services, file)
		return true
	})
	// The registry's order varies, and the fuzz targets pick a message by its position.
	slices.SortFunc(services, func(a, b protoreflect.FileDescriptor) int { return strings.Compare(a.Path(), b.Path()) })
	for _, file := range append(files, services...) {
		for i := range file.Messages().Len() {
			all = append(all, file.Messages().Get(i))
		}
	}
	return all
}

// build returns the fixture or derived message of that name, filled from protobuf's text format.
func build(t testing.TB, name, text string) proto.Message {
	t.Helper()
	for _, md := range allMessages() {
		if string(md.Name()) == name {
			m := dynamicpb.NewMessage(md)
			if err := prototext.Unmarshal([]byte(text), m); err != nil {
				t.Fatal(err)
			}
			return m
		}
	}
	t.Fatalf("no message %s", name)
	return nil
}

func assertEqual(t testing.TB, want, got proto.Message) {
	t.Helper()
	if !proto.Equal(want, got) {
		t.Fatalf("message differs (-want +got):\n%s", cmp.Diff(want, got, protocmp.Transform()))
	}
}

func assertError(t testing.TB, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Fatalf("got error %v, want one with %q", err, want)
	}
}
