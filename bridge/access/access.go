// Package access decides what a request reaches, from the annotations of copilotd.options.v1 alone. A new field is
// guarded by annotating it, and no code names one. It may import fault.
package access

import (
	"regexp"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/copilotd/copilotd/bridge/fault"
	optionsv1 "github.com/copilotd/copilotd/gen/copilotd/options/v1"
)

// Check refuses the first field of m that would reach the daemon's host, unless there is host access. The error names
// the field, after prefix, and never quotes its value.
func Check(prefix string, m proto.Message, hostAccess bool) error {
	if hostAccess {
		return nil
	}
	return Walk(prefix, m, func(it Item) error {
		if why := it.reachesHost(); why != "" {
			return fault.HostAccessRequired.New("%s needs host access: %s", it.Path, why)
		}
		return nil
	})
}

func (it Item) reachesHost() (why string) {
	switch {
	case it.Is(optionsv1.Access_ACCESS_HOST_PATH):
		return "it reaches files on the daemon's host"
	case it.Is(optionsv1.Access_ACCESS_HOST_COMMAND):
		return "it can run commands on the daemon's host, or act with its identity"
	case it.Expands && it.hasVariable():
		return "the runtime would replace a $NAME in it from its environment"
	case it.Raw():
		return "the daemon cannot tell what a raw value reaches"
	}
	return ""
}

// Is reports whether the item is of a class, by its field or by its enum value.
func (it Item) Is(class optionsv1.Access) bool {
	if value, _ := it.Enum(); value != nil && slices.Contains(option[[]optionsv1.Access](value, optionsv1.E_ValueAccess), class) {
		return true
	}
	return slices.Contains(option[[]optionsv1.Access](it.Field, optionsv1.E_Access), class) && it.inUse()
}

func (it Item) inUse() bool {
	if it.Field.Cardinality() == protoreflect.Repeated {
		return true
	}
	switch value := it.Value.Interface().(type) {
	case bool:
		return value != option[bool](it.Field, optionsv1.E_Inverted)
	case string:
		return value != ""
	}
	return true
}

// Raw reports whether the item goes to the runtime as it is, in place of typed fields.
func (it Item) Raw() bool {
	switch option[optionsv1.Purpose](it.Field, optionsv1.E_Purpose) {
	case optionsv1.Purpose_PURPOSE_UNKNOWN_ARM, optionsv1.Purpose_PURPOSE_UNKNOWN_ENUM, optionsv1.Purpose_PURPOSE_EXTRA:
		return true
	}
	return false
}

var variable = regexp.MustCompile(`\$[{\pL\pN_]`)

func (it Item) hasVariable() bool {
	text, _ := it.Text()
	return variable.MatchString(text) || variable.MatchString(it.Key)
}
