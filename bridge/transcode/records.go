package transcode

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"sort"

	"google.golang.org/protobuf/encoding/protowire"

	optionsv1 "github.com/copilotd/copilotd/gen/copilotd/options/v1"
)

// A record is one occurrence of a field on the wire.
type record struct {
	field *field
	bits  uint64
	bytes []byte
}

// records is one level of a message, ordered by field number. The wire lets
// fields come in any order and more than once, where JSON wants each member whole.
type records []record

func splitRecords(p *plan, wire []byte) (records, error) {
	var all records
	for len(wire) > 0 {
		num, typ, n := protowire.ConsumeTag(wire)
		if n < 0 {
			return nil, protowire.ParseError(n)
		}
		f := p.byNumber[num]
		if f == nil {
			return nil, fmt.Errorf("unknown field number %d", num)
		}
		var err error
		if all, wire, err = all.consume(f, typ, wire[n:]); err != nil {
			return nil, inField(f, err)
		}
	}
	all = all.withLastArms(p)
	slices.SortStableFunc(all, func(a, b record) int { return cmp.Compare(a.field.number, b.field.number) })
	return all, nil
}

func (rs records) consume(f *field, typ protowire.Type, wire []byte) (_ records, rest []byte, err error) {
	want := wireType(f.kind)
	packed := f.isList && typ == protowire.BytesType && want != typ
	switch {
	case f.purpose == optionsv1.Purpose_PURPOSE_RETIRED:
		return nil, nil, errors.New("retired, since the runtime has changed its type")
	case typ != want && !packed:
		return nil, nil, errors.New("wrong wire type")
	}
	r, rest, err := consumeRecord(f, typ, wire)
	if !packed {
		return append(rs, r), rest, err
	}
	for list := r.bytes; len(list) > 0 && err == nil; {
		r, list, err = consumeRecord(f, want, list)
		rs = append(rs, r)
	}
	return rs, rest, err
}

func consumeRecord(f *field, typ protowire.Type, wire []byte) (_ record, rest []byte, _ error) {
	r, n := record{field: f}, 0
	switch typ {
	case protowire.BytesType:
		r.bytes, n = protowire.ConsumeBytes(wire)
	case protowire.Fixed64Type:
		r.bits, n = protowire.ConsumeFixed64(wire)
	case protowire.Fixed32Type:
		var bits uint32
		bits, n = protowire.ConsumeFixed32(wire)
		r.bits = uint64(bits)
	default:
		r.bits, n = protowire.ConsumeVarint(wire)
		if _, above := limits(f.kind); above <= math.MaxUint32 {
			r.bits &= math.MaxUint32
		}
	}
	if n < 0 {
		return r, nil, protowire.ParseError(n)
	}
	return r, wire[n:], nil
}

// withLastArms drops what came before the last change of arm in each oneof.
func (rs records) withLastArms(p *plan) records {
	type run struct {
		arm   *field
		start int
	}
	last := make([]run, p.oneofs+1)
	for i, r := range rs {
		if n := r.field.oneof; n > 0 && last[n].arm != r.field {
			last[n] = run{r.field, i}
		}
	}
	kept := rs[:0]
	for i, r := range rs {
		if i >= last[r.field.oneof].start {
			kept = append(kept, r)
		}
	}
	return kept
}

// of returns the records of f, or none if f is nil or counts as unset.
func (rs records) of(f *field) records {
	if f == nil {
		return nil
	}
	rs = rs[sort.Search(len(rs), func(i int) bool { return rs[i].field.number >= f.number }):]
	rs = rs[:sort.Search(len(rs), func(i int) bool { return rs[i].field.number > f.number })]
	if len(rs) > 0 && !f.isOptional && !f.isList && !f.isMap {
		if last := rs[len(rs)-1]; last.bits == 0 && len(last.bytes) == 0 {
			return nil
		}
	}
	return rs
}

// merged returns the value of a singular field: zero without records, the last
// of several scalars, and all the parts of a message.
func (rs records) merged() record {
	if len(rs) == 0 {
		return record{}
	}
	r := rs[len(rs)-1]
	if len(rs) > 1 && r.field.message != nil {
		r.bytes = nil
		for _, part := range rs {
			r.bytes = append(r.bytes, part.bytes...)
		}
	}
	return r
}
