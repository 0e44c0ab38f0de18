package main

import "strings"

// A value is what a schema maps to, before its place decides on presence.
type value struct {
	form
	class    class
	nullable bool
	// object is set on JSON text that has to be an object.
	object bool
	// flow is set on an enum, for wrappers, which many owners share.
	flow flow
}

// class describes a value, or the elements of a list or map.
type class int

const (
	classScalar class = iota
	classJSON
	classEnum
	classMessage
)

var (
	anyJSON    = value{form: form{Type: jsonType}, class: classJSON}
	objectJSON = value{form: form{Type: jsonType}, class: classJSON, object: true}

	scalarTypes = map[string]string{"string": "string", "boolean": "bool", "integer": "int64", "number": "double"}
)

func scalar(typ string) value  { return value{form: form{Type: typ}} }
func message(typ string) value { return value{form: form{Type: typ}, class: classMessage} }

func (d *deriver) value(n node) value {
	n = d.resolve(n)
	v := d.nonNull(n)
	v.nullable = n.nullable
	return v
}

func (d *deriver) nonNull(n node) value {
	switch typ := n.jsonType(); {
	case n.name == eventEnvelope:
		return d.events(n)
	case len(realBranches(n.schema)) > 0:
		return d.union(n)
	case typ == "object":
		return d.objectValue(n)
	case typ == "array":
		return d.list(n)
	case typ == "string" && len(n.Enum) > 0:
		return d.enum(n)
	case typ == "string" && n.Format == "date-time":
		return message(timestampType)
	case typ == "string" && n.Encoding == "base64":
		return scalar("bytes")
	case scalarTypes[typ] != "":
		return scalar(scalarTypes[typ])
	}
	return anyJSON
}

func (d *deriver) objectValue(n node) value {
	switch {
	case n.Opaque, len(n.Properties) == 0 && n.Additional == nil:
		return objectJSON
	case len(n.Properties) > 0 || !n.open():
		return d.object(n)
	}
	return d.dictionary(n)
}

func (d *deriver) list(n node) value {
	if n.Items == nil {
		return anyJSON
	}
	v := d.single(d.value(n.child(n.Items, "Item")))
	v.Label = repeated
	return v
}

func (d *deriver) dictionary(n node) value {
	elem := d.resolve(n.child(n.Additional, "Value"))
	if elem.nullable && n.flow.has(input) {
		// A protobuf map cannot hold the null that asks to delete a key.
		return objectJSON
	}
	if len(elem.Enum) > 0 {
		return value{form: form{mapOf, "string"}}
	}
	v := d.single(d.value(elem))
	if v.class == classJSON {
		return objectJSON
	}
	v.Label = mapOf
	return v
}

func (d *deriver) enum(n node) value {
	e, fresh := d.declare(n.name, kindEnum, n.schema)
	if fresh {
		for _, v := range n.Enum {
			if wire, ok := v.(string); ok {
				name := enumPrefix(e.Name) + strings.ToUpper(d.memberName(e, wire))
				e.add(&member{Name: name, Wire: wire})
			}
		}
	}
	return value{form: form{Type: e.Name}, class: classEnum, flow: n.flow}
}

// single wraps a list or map, for a place that holds exactly one value.
func (d *deriver) single(v value) value {
	if v.Label == "" {
		return v
	}
	return d.wrapper(wrapperName(v.form), nil, v)
}

func wrapperName(f form) string {
	elem := pascal(strings.TrimPrefix(f.Type, "google.protobuf."))
	if f.Label == mapOf {
		return elem + "Map"
	}
	return elem + "List"
}

func (d *deriver) wrapper(name string, origin *schema, v value) value {
	w, fresh := d.declare(name, kindWrapper, origin)
	if fresh {
		base := "values"
		if v.Label == "" {
			base = "value"
		}
		fillWrapper(w, base, v)
	}
	return message(w.Name)
}

func fillWrapper(w *decl, name string, v value) {
	f := newField(name, "", v)
	f.Required = !v.isCollection()
	w.add(f)
	if v.class == classEnum && v.flow.has(output) {
		w.add(unknownEnumField(name, "", v))
	}
}
