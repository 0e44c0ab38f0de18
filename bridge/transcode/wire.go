package transcode

import (
	"encoding/binary"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

func appendVarint(dst []byte, num protowire.Number, n uint64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(dst, num, protowire.VarintType), n)
}

func appendBytes(dst []byte, num protowire.Number, b []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(dst, num, protowire.BytesType), b)
}

// appendBits appends one number. Lists go unpacked, which every parser accepts.
func appendBits(dst []byte, f *field, bits uint64) []byte {
	switch typ := wireType(f.kind); typ {
	case protowire.Fixed32Type:
		return protowire.AppendFixed32(protowire.AppendTag(dst, f.number, typ), uint32(bits))
	case protowire.Fixed64Type:
		return protowire.AppendFixed64(protowire.AppendTag(dst, f.number, typ), bits)
	}
	return appendVarint(dst, f.number, bits)
}

// beginBytes starts a field whose length is not known yet, and returns where its
// content starts. It sets aside one byte for the length, which is usually enough.
func beginBytes(dst []byte, num protowire.Number) (_ []byte, start int) {
	dst = append(protowire.AppendTag(dst, num, protowire.BytesType), 0)
	return dst, len(dst)
}

// endBytes fills in the length, and moves the content if that needs more room.
func endBytes(dst []byte, start int) []byte {
	size := len(dst) - start
	if more := protowire.SizeVarint(uint64(size)) - 1; more > 0 {
		dst = slices.Grow(dst, more)[:len(dst)+more]
		copy(dst[start+more:], dst[start:])
	}
	binary.PutUvarint(dst[start-1:], uint64(size))
	return dst
}
