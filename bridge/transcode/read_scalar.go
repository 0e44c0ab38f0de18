package transcode

import (
	"encoding/base64"
	"errors"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// The seconds that a Timestamp allows, from year 1 to year 9999.
const minSeconds, maxSeconds = -62135596800, 253402300799

func (r *reader) scalar(dst []byte, f *field) ([]byte, error) {
	switch f.kind {
	case protoreflect.BoolKind:
		return r.boolean(dst, f)
	case protoreflect.StringKind, protoreflect.EnumKind, protoreflect.BytesKind:
		return r.stringValue(dst, f)
	}
	text, err := r.rawOf(kindNumber)
	if err != nil {
		return nil, err
	}
	bits, err := parseNumber(text, f.kind)
	return appendBits(dst, f, bits), err
}

func (r *reader) boolean(dst []byte, f *field) ([]byte, error) {
	kind := r.peek()
	if kind != kindTrue && kind != kindFalse {
		return nil, r.mismatch(kindTrue)
	}
	return appendVarint(dst, f.number, protowire.EncodeBool(kind == kindTrue)), r.skipToken()
}

func (r *reader) stringValue(dst []byte, f *field) ([]byte, error) {
	quoted, err := r.rawOf(kindString)
	switch {
	case err != nil:
		return nil, err
	case f.enum != nil:
		return appendEnum(dst, f, r.unquote(quoted)), nil
	case f.kind == protoreflect.BytesKind:
		return appendBase64(dst, f, r.unquote(quoted))
	}
	return appendString(dst, f.number, quoted), nil
}

func appendString(dst []byte, num protowire.Number, quoted []byte) []byte {
	dst, start := beginBytes(dst, num)
	return endBytes(appendUnquoted(dst, quoted), start)
}

func appendEnum(dst []byte, f *field, name []byte) []byte {
	if number, ok := f.enum.numbers[string(name)]; ok {
		return appendVarint(dst, f.number, uint64(number))
	}
	if f.unknownEnum != nil {
		return appendBytes(dst, f.unknownEnum.number, name)
	}
	return dst
}

// appendBase64 takes text with or without padding.
func appendBase64(dst []byte, f *field, text []byte) ([]byte, error) {
	encoding := base64.RawStdEncoding
	if len(text) > 0 && text[len(text)-1] == '=' {
		encoding = base64.StdEncoding
	}
	dst, start := beginBytes(dst, f.number)
	dst, err := encoding.AppendDecode(dst, text)
	if err != nil {
		return nil, err
	}
	return endBytes(dst, start), nil
}

func (r *reader) timestamp(dst []byte) ([]byte, error) {
	quoted, err := r.rawOf(kindString)
	if err != nil {
		return nil, err
	}
	var t time.Time
	if t.UnmarshalText(r.unquote(quoted)) != nil {
		return nil, errors.New("not an RFC 3339 time")
	}
	if t.Unix() < minSeconds || t.Unix() > maxSeconds {
		return nil, errOutOfRange
	}
	return appendVarint(appendVarint(dst, 1, uint64(t.Unix())), 2, uint64(t.Nanosecond())), nil
}
