package main

import (
	"errors"
	"fmt"
	"strings"
)

// check reports what would keep the merged declarations from compiling.
func (l lock) check() error {
	var errs []error
	// As in C++, the values of all enums share the package's scope.
	pkg := scope{}
	for _, d := range sorted(l) {
		if *d.coreFile() == typesFile && l.usesEvent(d) {
			errs = append(errs, fmt.Errorf("%s is published in %s.proto and cannot use an event", d.Name, typesFile))
		}
		errs = append(errs, checkMembers(d, pkg)...)
	}
	return errors.Join(errs...)
}

func checkMembers(d *decl, pkg scope) []error {
	var errs []error
	names := scope{}
	switch {
	case d.Kind == kindEnum:
		names = pkg
		errs = append(errs, names.claim(enumPrefix(d.Name)+"UNSPECIFIED", "the zero value of "+d.Name))
	case d.Oneof != "":
		errs = append(errs, names.claim(d.Oneof, "the oneof of "+d.Name))
	}
	numbers := map[int]bool{}
	for _, m := range d.members {
		errs = append(errs, names.claim(m.Name, d.Name+"."+m.Wire))
		if numbers[m.Number] {
			errs = append(errs, fmt.Errorf("%s has the number %d twice in the lock file", d.Name, m.Number))
		}
		numbers[m.Number] = true
	}
	return errs
}

// A scope maps names to their owners. Underscores do not count, because most
// languages and protobuf's own JSON names drop them.
type scope map[string]string

func (s scope) claim(name, owner string) error {
	key := strings.ReplaceAll(name, "_", "")
	if first, taken := s[key]; taken {
		return fmt.Errorf("%s and %s collide on the name %s; add a rename", first, owner, name)
	}
	s[key] = owner
	return nil
}
