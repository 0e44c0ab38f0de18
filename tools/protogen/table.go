package main

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// A table says, by wire name, what becomes of each method that the runtime serves.
type table map[string]*entry

// An entry is one line of the table. It has a role if the method is offered.
type entry struct {
	line    int
	role    string
	classes []string
	// instead lists the RPCs of copilotd.v1 that replace the method, as Service.Method.
	instead []string
	reason  string
}

var (
	roles         = []string{"observer", "operator", "handler", "approver", "admin"}
	methodClasses = []string{"host_path", "host_command", "network", "shared", "policy"}
)

func (e *entry) offered() bool { return e != nil && e.role != "" }

func (t table) names() []string { return slices.Sorted(maps.Keys(t)) }

func parseTable(text string) (table, error) {
	t := table{}
	var errs []error
	for i, line := range strings.Split(text, "\n") {
		content, reason, _ := strings.Cut(line, "#")
		words := strings.Fields(content)
		if len(words) == 0 {
			continue
		}
		name, e := words[0], &entry{line: i + 1, reason: strings.TrimSpace(reason)}
		err := e.parse(words[1:])
		if first := t[name]; first != nil {
			err = fmt.Errorf("already on line %d", first.line)
		}
		if err != nil {
			errs = append(errs, e.fault(name, err))
		}
		t[name] = e
	}
	return t, errors.Join(errs...)
}

func (e *entry) fault(name string, err error) error {
	return fmt.Errorf("line %d: %s: %w", e.line, name, err)
}

func (e *entry) parse(words []string) error {
	if len(words) == 0 {
		return errors.New("needs a role, use or omit")
	}
	switch verdict, rest := words[0], words[1:]; {
	case verdict == "use" && len(rest) == 0:
		return errors.New("use needs an RPC of copilotd.v1")
	case verdict == "use":
		e.instead = rest
	case verdict == "omit" && (len(rest) > 0 || e.reason == ""):
		return errors.New("omit takes a # reason and nothing else")
	case verdict == "omit":
	case slices.Contains(roles, verdict):
		e.role, e.classes = verdict, rest
	default:
		return fmt.Errorf("%q is not use, omit or a role (%s)", verdict, strings.Join(roles, ", "))
	}
	for i, class := range e.classes {
		if !slices.Contains(methodClasses, class) {
			return fmt.Errorf("%q is not an access class (%s)", class, strings.Join(methodClasses, ", "))
		}
		if slices.Contains(e.classes[:i], class) {
			return fmt.Errorf("has the class %s twice", class)
		}
	}
	return nil
}

// check reports the methods that nobody has decided on, and the lines that name something that does not exist.
func (t table) check(c *catalog, l lock, core map[string]bool) error {
	known := l.rpcs()
	for name, m := range c.methods {
		if m.public() && known[name] == "" {
			known[name] = name
		}
	}
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(known)) {
		if t[name] == nil {
			errs = append(errs, fmt.Errorf("%s has no line: give it a role, use or omit", name))
		}
	}
	for _, name := range t.names() {
		e := t[name]
		if known[name] == "" {
			errs = append(errs, e.fault(name, errors.New("is neither a public method in the schemas nor in the lock file")))
		}
		for _, rpc := range e.instead {
			if !core[rpc] {
				errs = append(errs, e.fault(name, fmt.Errorf("copilotd.v1 has no RPC %s", rpc)))
			}
		}
	}
	return errors.Join(errs...)
}

var serviceOrRPC = regexp.MustCompile(`(?m)^\s*(service|rpc) (\w+)`)

// coreRPCs finds the RPCs of copilotd.v1 under the root of the proto files, which buf format has laid out.
func coreRPCs(protos fs.FS) (map[string]bool, error) {
	files, err := fs.Glob(protos, "copilotd/v1/*.proto")
	if err != nil {
		return nil, err
	}
	rpcs := map[string]bool{}
	for _, file := range files {
		text, err := fs.ReadFile(protos, file)
		if err != nil {
			return nil, err
		}
		var service string
		for _, match := range serviceOrRPC.FindAllStringSubmatch(string(text), -1) {
			if match[1] == "service" {
				service = match[2]
			} else {
				rpcs[service+"."+match[2]] = true
			}
		}
	}
	return rpcs, nil
}
