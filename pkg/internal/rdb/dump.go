package rdb

import (
	"encoding/binary"
	"slices"
)

// footerSize is that of a payload's format and checksum.
const footerSize = 2 + checksumSize

// AppendDump appends the payload for Valkey's RESTORE, or for a Function that for FUNCTION RESTORE. It is stamped with
// the oldest format that holds the value, so that Valkey 8 takes all that it can.
func (e Entry) AppendDump(dst []byte) []byte {
	start, format := len(dst), Shared
	if e.HasFieldExpiry() {
		format = Valkey9
	}
	dst = slices.Grow(dst, 1+len(e.value)+footerSize)
	return appendFooter(append(append(dst, e.valueType), e.value...), start, format)
}

func appendFooter(dst []byte, start int, format Format) []byte {
	dst = binary.LittleEndian.AppendUint16(dst, uint16(format))
	return binary.LittleEndian.AppendUint64(dst, checksum(0, dst[start:]))
}

// openDump verifies a payload's footer, and reads what comes before it.
func openDump(payload []byte) *values {
	v := &values{}
	if len(payload) < footerSize {
		v.corrupt("it is too short for a DUMP payload")
		return v
	}
	body, summed := len(payload)-footerSize, len(payload)-checksumSize
	v.buf, v.format = payload[:body], Format(binary.LittleEndian.Uint16(payload[body:]))
	if sum := binary.LittleEndian.Uint64(payload[summed:]); sum != 0 && sum != checksum(0, payload[:summed]) {
		v.corrupt("it fails its checksum")
	}
	v.fail(v.format.check())
	return v
}

// ParseDump reads a DUMP payload as an entry without a key, which may share the payload's bytes.
func ParseDump(payload []byte) (Entry, error) {
	var entry Entry
	v := openDump(payload)
	if valueType := v.byte(); valueType == opRedisKeyMetadata && v.format.Foreign() {
		v.unsupported(keyMetadata)
	} else {
		v.value(valueType, &entry)
	}
	if v.next < len(v.buf) {
		v.corrupt("bytes follow its value")
	}
	if v.err != nil {
		return Entry{}, v.err
	}
	return entry, nil
}

// Restamp converts a DUMP payload into one that Valkey takes. ParseDump also says what that drops or needs.
func Restamp(payload []byte, to Packing) ([]byte, error) {
	entry, err := ParseDump(payload)
	if err != nil {
		return nil, err
	}
	return entry.Repack(to).AppendDump(nil), nil
}

// RestampFunctions converts a FUNCTION DUMP payload into one that Valkey takes.
func RestampFunctions(payload []byte) ([]byte, error) {
	v := openDump(payload)
	for v.err == nil && v.next < len(v.buf) {
		switch op := v.byte(); op {
		case opFunction:
			v.skipString()
		case opFunctionDraft:
			v.unsupported(draftFunction)
		default:
			v.corrupt("it has the opcode %d among its functions", op)
		}
	}
	if v.err != nil {
		return nil, v.err
	}
	return appendFooter(append(make([]byte, 0, len(payload)), v.buf...), 0, Shared), nil
}
