package rdb

import "fmt"

const (
	keyMetadata   = "metadata that a module of Redis 8.6 or later attached to a key"
	draftFunction = "a function of a release candidate of Redis 7.0"
)

func unknown(what string, number byte) string {
	return fmt.Sprintf("%s (%d) that this release of Valkeeper does not know", what, number)
}

// values walks serialized values.
type values struct {
	input
	format Format
	// converted is the room for a value that Valkey cannot load as it is.
	converted []byte
}

func (v *values) unsupported(what string) { v.fail(&UnsupportedError{What: what}) }

// value reads a value into the entry.
func (v *values) value(valueType byte, entry *Entry) {
	v.release()
	if v.converted = v.converted[:0]; cap(v.converted) > largestIdleBuffer {
		v.converted = nil
	}
	switch {
	case valueType <= typeStream3:
		v.sharedValue(valueType, entry)
	case v.format == Valkey9 && valueType == typeValkeyHash:
		v.each(func() { v.skipPair(); v.take(8) })
		entry.valueType, entry.value = valueType, v.held()
	case v.format.Foreign():
		v.redisValue(valueType, entry)
	default:
		v.unsupported(unknown("a type", valueType))
	}
}

func (v *values) sharedValue(valueType byte, entry *Entry) {
	switch valueType {
	case typeString, typeHashZipmap, typeListZiplist, typeIntset, typeSortedZiplist, typeHashZiplist,
		typeHashListpack, typeSortedListpack, typeSetListpack:
		v.skipString()
	case typeList, typeSet, typeQuicklist:
		v.each(v.skipString)
	case typeHash:
		v.each(v.skipPair)
	case typeSortedSet:
		v.each(func() { v.skipString(); v.skipTextScore() })
	case typeSortedSet2:
		v.each(func() { v.skipString(); v.take(8) })
	case typeQuicklist2:
		v.each(func() { v.length(); v.skipString() })
	case typeStream, typeStream2, typeStream3:
		v.stream(valueType, func() {})
	case typeModule:
		entry.Module = v.module()
	case typeModuleDraft:
		v.unsupported("a module's value of a release candidate of Redis 4.0")
	default:
		v.unsupported(unknown("a type", valueType))
	}
	entry.valueType, entry.value = valueType, v.held()
}

func (v *values) redisValue(valueType byte, entry *Entry) {
	switch valueType {
	case typeRedisHashDraft, typeRedisHash:
		v.redisHash(valueType, entry)
	case typeRedisListpackDraft, typeRedisListpack:
		v.redisListpack(valueType, entry)
	case typeRedisStream4, typeRedisStream5:
		v.redisStream(valueType, entry)
	case typeRedisArray:
		v.unsupported("an array of Redis 8.8")
	default:
		v.unsupported(unknown("a type", valueType))
	}
}

func (in *input) skipPair() {
	in.skipString()
	in.skipString()
}

func (in *input) skipTextScore() {
	const notANumber = 253 // It and the two infinities above it have no digits.
	if size := in.byte(); size < notANumber {
		in.take(uint64(size))
	}
}

// module walks what a module saved, and returns the name of its type.
func (in *input) module() string {
	const (
		alphabet    = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_"
		versionBits = 10
	)
	var name [9]byte
	id := in.length() >> versionBits
	for i := range name {
		name[i] = alphabet[id>>(6*(len(name)-1-i))&sixBits]
	}
	in.moduleFields()
	return string(name[:])
}

// moduleFields needs no module, because each field starts with its type.
func (in *input) moduleFields() {
	const end, signed, unsigned, float, double, text = 0, 1, 2, 3, 4, 5
	for {
		switch field := in.length(); field {
		case end:
			return
		case signed, unsigned:
			in.length()
		case float:
			in.take(4)
		case double:
			in.take(8)
		case text:
			in.skipString()
		default:
			in.corrupt("a module's data has a field of the type %d", field)
		}
	}
}
