package main

import (
	"regexp"
	"slices"
	"strings"
)

const jsonSuffix = "_json"

var (
	wordStart    = regexp.MustCompile(`([a-z])([A-Z])`)
	acronymEnd   = regexp.MustCompile(`([A-Z0-9])([A-Z][a-z])`)
	notWordChars = regexp.MustCompile(`[^A-Za-z0-9]+`)
)

// snake splits words where buf's lint rules do.
func snake(s string) string {
	s = wordStart.ReplaceAllString(s, "${1}_$2")
	s = acronymEnd.ReplaceAllString(s, "${1}_$2")
	return strings.ToLower(strings.Trim(notWordChars.ReplaceAllString(s, "_"), "_"))
}

func pascal(s string) string {
	var b strings.Builder
	for _, word := range notWordChars.Split(s, -1) {
		if word != "" {
			b.WriteString(strings.ToUpper(word[:1]) + word[1:])
		}
	}
	return b.String()
}

// defaultWireName is the member that a field without options stands for.
func defaultWireName(m *member) string {
	name := m.Name
	if m.Type == jsonType {
		name = strings.TrimSuffix(name, jsonSuffix)
	}
	return name[:1] + pascal(name)[1:]
}

func enumPrefix(enum string) string { return strings.ToUpper(snake(enum)) + "_" }

// brokenFieldNames lists, by language, the fields whose generated code does not
// compile or cannot be reached as an attribute.
var brokenFieldNames = map[string][]string{
	"Java": {
		"all_fields", "cached_size", "class", "default_instance", "default_instance_for_type", "descriptor",
		"descriptor_for_type", "initialization_error_string", "parser_for_type", "serialized_size", "unknown_fields",
	},
	"Python": {
		"and", "as", "assert", "async", "await", "break", "class", "continue", "def", "del", "elif", "else", "except",
		"finally", "for", "from", "global", "if", "import", "in", "is", "lambda", "nonlocal", "not", "or", "pass",
		"raise", "return", "try", "while", "with", "yield",
	},
	"Ruby": {
		"class", "clone", "display", "dup", "extend", "freeze", "hash", "initialize", "inspect", "method", "methods",
		"object_id", "send", "tap", "then", "to_h", "to_json", "to_proto", "to_s",
	},
}

// brokenTypeNames lists, by language, the types that hide one which generated code relies on.
var brokenTypeNames = map[string][]string{
	"Java":   {"Builder", "Class", "Deprecated", "Object", "Override", "String"},
	"Python": {"False", "None", "True"},
	"Rust":   {"Box", "Option", "Result", "Self", "Vec"},
}

// brokenRPCNames lists, by language, the RPCs whose generated stub does not compile or hides one of its own methods.
var brokenRPCNames = map[string][]string{
	"C#":     {"Equals", "GetHashCode", "GetType", "NewInstance", "ToString", "WithHost"},
	"C++":    {"NewStub", "Service", "Stub", "StubInterface"},
	"Java":   {"Build", "GetCallOptions", "GetChannel", "GetClass", "Notify", "NotifyAll", "Wait"},
	"Node":   {"Close", "Constructor", "GetChannel", "Then", "WaitForReady"},
	"PHP":    {"Close", "GetConnectivityState", "GetTarget", "WaitForReady"},
	"Python": {"False", "None", "True"},
	"Ruby": {
		"Class", "Clone", "Display", "Dup", "Extend", "Freeze", "Hash", "Initialize", "Inspect", "Method", "Methods",
		"ObjectId", "Send", "Tap", "Then",
	},
	"Rust": {"Clone", "Connect", "New", "WithInterceptor", "WithOrigin"},
}

// safeRPCName adds the namespace's last word to a name that breaks some language: session.canvas.close is CloseCanvas.
func safeRPCName(wire string) string {
	namespace, name := splitMethod(wire)
	if name = pascal(name); listed(brokenRPCNames, name) {
		name += pascal(namespace[strings.LastIndexByte(namespace, '.')+1:])
	}
	return name
}

func listed(table map[string][]string, name string) bool {
	for _, names := range table {
		if slices.Contains(names, name) {
			return true
		}
	}
	return false
}

func safeTypeName(name string) string {
	if listed(brokenTypeNames, name) {
		return name + "Type"
	}
	return name
}

// accessors lists the names that some language gives to methods of a field, so
// that no other field of the message can have them.
func accessors(m *member, isEnum bool) []string {
	names := []string{"has_" + m.Name, "clear_" + m.Name} // C#, C++
	switch {
	case m.Label == mapOf:
		return append(names, m.Name+"_map") // Java, as are the rest
	case m.Type == "string" || m.Type == jsonType:
		return append(names, m.Name+"_bytes")
	case isEnum:
		return append(names, m.Name+"_value")
	}
	return append(names, m.Name+"_builder", m.Name+"_or_builder")
}

// addSuffix keeps _json last, where the transcoder looks for it.
func addSuffix(m *member, suffix string) {
	if m.Type == jsonType {
		m.Name = strings.TrimSuffix(m.Name, jsonSuffix) + suffix + jsonSuffix
	} else {
		m.Name += suffix
	}
}
