package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
)

// A lock holds every declaration that was ever published, by name.
//
// On disk it is one line of JSON per declaration, followed by one indented line
// per member, so that a diff reads as a list of API changes.
type lock map[string]*decl

const lockHeader = "# Written by protogen. Names, numbers and types in this file never change, and no line is deleted.\n"

func parseLock(text []byte) (lock, error) {
	l := lock{}
	var current *decl
	for i, line := range bytes.Split(text, []byte("\n")) {
		var err error
		switch {
		case len(bytes.TrimSpace(line)) == 0 || line[0] == '#':
		case line[0] != ' ':
			current = new(decl)
			err = decodeStrictly(line, current)
			l[current.Name] = current
		case current == nil:
			err = errors.New("a member comes before any declaration")
		default:
			m := new(member)
			err = decodeStrictly(line, m)
			current.add(m)
		}
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", i+1, err)
		}
	}
	return l, nil
}

func decodeStrictly(line []byte, v any) error {
	dec := json.NewDecoder(bytes.NewReader(line))
	dec.DisallowUnknownFields()
	return dec.Decode(v)
}

func (l lock) encode() []byte {
	b := bytes.NewBufferString(lockHeader)
	for _, d := range sorted(l) {
		fmt.Fprintln(b, compactJSON(d))
		for _, m := range d.members {
			fmt.Fprintln(b, " ", compactJSON(m))
		}
	}
	return b.Bytes()
}

// compactJSON is for values that were decoded from JSON, which always encode.
func compactJSON(v any) string {
	text, err := json.Marshal(v)
	if err != nil {
		panic(err)
	}
	return string(text)
}

func sorted(decls map[string]*decl) []*decl {
	all := make([]*decl, 0, len(decls))
	for _, name := range slices.Sorted(maps.Keys(decls)) {
		all = append(all, decls[name])
	}
	return all
}

// typeName returns name, with a version if another kind of type was published under it.
func (l lock) typeName(name string, k kind) string {
	versioned := name
	for v := 2; l[versioned] != nil && l[versioned].Kind != k; v++ {
		versioned = fmt.Sprintf("%sV%d", name, v)
	}
	return versioned
}

func (l lock) isEnum(typ string) bool { return l[typ] != nil && l[typ].Kind == kindEnum }
