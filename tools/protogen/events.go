package main

import "slices"

// busiestEvent takes the first free number, whose tag fits in one byte.
const busiestEvent = "assistant.message_delta"

func (d *deriver) events(n node) value {
	e, fresh := d.declare(eventEnvelope, kindEvent, n.schema)
	if !fresh {
		return message(e.Name)
	}
	e.File, e.Oneof = eventsFile, "data"
	e.add(envelope()...)
	firstArm := len(e.members)
	for _, s := range n.AnyOf {
		switch arm := d.eventArm(e, s); {
		case arm == nil:
		case arm.Wire == busiestEvent:
			e.members = slices.Insert(e.members, firstArm, arm)
		default:
			e.add(arm)
		}
	}
	slices.Sort(e.internalEvents)
	return message(e.Name)
}

func envelope() []*member {
	text := form{Type: "string"}
	return []*member{
		{Name: "id", Wire: "id", form: text, Required: true},
		{Name: "type", Wire: "type", form: text, Required: true},
		{Name: "timestamp", Wire: "timestamp", form: form{Type: timestampType}},
		{Name: "ephemeral", Wire: "ephemeral", form: form{Type: "bool"}},
		{Name: "agent_id", Wire: "agentId", form: form{optional, "string"}},
		{Name: "parent_id", Wire: "parentId", form: form{optional, "string"}, Required: true, Nullable: true},
		{Name: "data_json", Wire: "data", form: form{Type: jsonType}, notes: []string{
			"Set when the reader asks for it, when the type has no arm or the data does not fit it,",
			"and for every type added after the first release, so that an older client never gets an empty event.",
		}},
	}
}

// eventArm returns nil for an event that has no arm.
func (d *deriver) eventArm(e *decl, s *schema) *member {
	event := d.resolve(node{schema: s, flow: output})
	tags, data := d.tags(event.property("type")), event.property("data")
	if len(tags) != 1 || data == nil {
		d.failf("%s: an event needs a constant type and data", event.name)
		return nil
	}
	wire, _ := tags[0].(string)
	if s.hidden() || event.hidden() {
		e.internalEvents = append(e.internalEvents, wire)
		return nil
	}
	typ := d.root(node{schema: data, name: pascal(wire) + "Data", flow: output})
	d.decls[typ].File = eventsFile
	return &member{
		Name: d.memberName(e, wire), Wire: wire, form: form{Type: typ},
		Arm: true, Tags: tags, deprecated: event.Deprecated,
	}
}
