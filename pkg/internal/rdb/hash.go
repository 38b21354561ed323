package rdb

import (
	"bytes"
	"encoding/binary"
	"maps"
	"math"
	"slices"

	"github.com/hdt3213/rdb/core"
	"github.com/hdt3213/rdb/model"
)

// latestFieldExpiry is the most that Redis's 48 bits hold.
const latestFieldExpiry = 1<<48 - 1

// hashBuilder serializes a hash for Valkey. Redis keeps a hash's type after its last expiry is gone, and such a hash
// becomes a plain one, which Valkey 8 loads too.
type hashBuilder struct {
	expires bool
	value   []byte
}

// endField follows a field's name and value. An expiry of 0 is none.
func (h *hashBuilder) endField(expireAt uint64) {
	if !h.expires {
		return
	}
	if expireAt == 0 {
		expireAt = math.MaxUint64 // Valkey's -1.
	}
	h.value = binary.LittleEndian.AppendUint64(h.value, expireAt)
}

func (v *values) finishHash(h hashBuilder, entry *Entry) {
	v.converted, entry.value, entry.valueType = h.value, h.value, typeHash
	if h.expires {
		entry.valueType = typeValkeyHash
	}
}

// redisHash converts a hash table. It takes two passes, because the first field's form depends on all the others.
func (v *values) redisHash(valueType byte, entry *Entry) {
	var hash hashBuilder
	count := v.redisFields(valueType, func(_ []byte, expireAt uint64) { hash.expires = hash.expires || expireAt != 0 })
	if v.err != nil {
		return
	}
	again := input{buf: v.held()}
	hash.value = appendLength(slices.Grow(v.converted, len(again.buf)+timeSize*int(count)), count)
	again.redisFields(valueType, func(pair []byte, expireAt uint64) {
		hash.value = append(hash.value, pair...)
		hash.endField(expireAt)
	})
	v.finishHash(hash, entry)
}

// redisFields visits each field's serialized name and value, and returns how many there are.
func (in *input) redisFields(valueType byte, visit func(pair []byte, expireAt uint64)) uint64 {
	// An expiry is counted from just before the earliest one, so that 0 can mean none. The draft counts from 1970.
	earliest := uint64(1)
	if valueType == typeRedisHash {
		earliest = in.littleEndian(timeSize)
	}
	return in.each(func() {
		expireAt := in.length()
		if expireAt != 0 {
			if expireAt > latestFieldExpiry || earliest > latestFieldExpiry {
				in.corrupt("a field's expiry is out of range")
			}
			expireAt = max(1, expireAt+earliest-1)
		}
		from := len(in.held())
		in.skipPair()
		visit(in.held()[from:], expireAt)
	})
}

// redisListpack converts a small hash, which is a listpack of each field's name, value and expiry.
func (v *values) redisListpack(valueType byte, entry *Entry) {
	if valueType == typeRedisListpack {
		v.take(timeSize) // The earliest expiry.
	}
	decoded := v.decodeListpack(v.appendString(nil))
	if v.err != nil {
		return
	}
	hash := hashBuilder{value: appendLength(v.converted, uint64(len(decoded.Hash)))}
	for _, expireAt := range decoded.FieldExpirations {
		if expireAt < 0 || expireAt > latestFieldExpiry {
			v.corrupt("a field's expiry is out of range")
		}
		hash.expires = hash.expires || expireAt != 0
	}
	for _, field := range slices.Sorted(maps.Keys(decoded.Hash)) {
		hash.value = appendString(appendString(hash.value, field), decoded.Hash[field])
		hash.endField(uint64(decoded.FieldExpirations[field]))
	}
	v.finishHash(hash, entry)
}

// decodeListpack wraps the listpack in a snapshot of one key, which is the only form in which the library takes it.
func (v *values) decodeListpack(listpack []byte) *model.HashObject {
	const uncounted = math.MaxUint16
	if len(listpack) <= listpackHeaderSize || int(binary.LittleEndian.Uint32(listpack)) != len(listpack) {
		v.corrupt("a hash's listpack has the wrong size")
		return nil
	}
	count := int(binary.LittleEndian.Uint16(listpack[4:]))
	if count == uncounted {
		// The library would take that for the count, and lose the other fields.
		v.unsupported("a hash with field expiry that packs over 21,844 fields in one listpack")
		return nil
	}
	if padded := repack(listpack, Padded); padded != nil {
		listpack = padded // The library knows no other packing.
	}
	snapshot := appendString(append([]byte("REDIS0012"), typeRedisListpackDraft, 0), listpack)
	snapshot = append(snapshot, opEnd, 0, 0, 0, 0, 0, 0, 0, 0)
	var hash *model.HashObject
	err := core.NewDecoder(bytes.NewReader(snapshot)).Parse(func(object model.RedisObject) bool {
		hash, _ = object.(*model.HashObject)
		return true
	})
	if err != nil || hash == nil || 3*len(hash.Hash) != count {
		v.corrupt("a hash's listpack cannot be decoded")
	}
	return hash
}
