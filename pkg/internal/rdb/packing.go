package rdb

import (
	"encoding/binary"
	"math/bits"

	"valkeeper.dev/valkeeper/pkg/protocol"
)

// Packing is how a server ends a listpack's element whose size just fills two, three or four groups of seven bits, as a
// string of 16,378 bytes does. Servers differ in this within one format. They load each other's listpacks without
// complaint, and abort when a client reads past such an element.
type Packing int

const (
	// Padded puts an empty group before the size.
	Padded Packing = iota
	// Tight does not. It is the way of Valkey 9.1 and Redis 8.8.
	Tight
)

// PackingOf returns the packing of a version of Valkey.
func PackingOf(server protocol.ServerVersion) Packing {
	if server.AtLeast("9.1") {
		return Tight
	}
	return Padded
}

const (
	listpackHeaderSize = 6
	listpackEnd        = 0xFF
	groupBits          = 7
	// smallestDisputed is the size of the smallest element that the packings differ on.
	smallestDisputed = 1<<(2*groupBits) - 1
	// packedNode marks a list's node that is a listpack, and not one bare element.
	packedNode = 2
)

// Repack returns the entry as a server with that packing needs it. It copies the value only if that changes.
func (e Entry) Repack(to Packing) Entry {
	if len(e.value)*largestLZFRatio < smallestDisputed {
		return e
	}
	r := repacker{input: input{buf: e.value}, to: to}
	switch e.valueType {
	case typeHashListpack, typeSortedListpack, typeSetListpack:
		r.listpack()
	case typeQuicklist2:
		r.each(func() {
			if r.length() == packedNode {
				r.listpack()
			} else {
				r.skipString()
			}
		})
	case typeStream, typeStream2, typeStream3:
		r.each(func() { r.skipString(); r.listpack() })
	}
	if r.copied > 0 {
		e.value = append(r.value, e.value[r.copied:]...)
	}
	return e
}

// repacker walks a value. Its own value replaces the first copied bytes of that.
type repacker struct {
	input
	to     Packing
	value  []byte
	copied int
}

func (r *repacker) listpack() {
	start := r.next
	r.skipString()
	serialized := r.buf[start:r.next]
	if stringSize(serialized) < smallestDisputed {
		return // The usual node is far smaller, and is never unpacked.
	}
	if repacked := repack((&input{buf: serialized}).appendString(nil), r.to); repacked != nil {
		r.value, r.copied = appendString(append(r.value, r.buf[r.copied:start]...), repacked), r.next
	}
}

// stringSize returns about how long a serialized string is once it is unpacked.
func stringSize(serialized []byte) uint64 {
	in := input{buf: serialized}
	if in.byte() != asLZF {
		return uint64(len(serialized))
	}
	in.length()
	return in.length()
}

// repack returns nil for a listpack that needs no change, or that makes no sense and is left for its reader to judge.
func repack(listpack []byte, to Packing) []byte {
	var repacked []byte
	copied, at := 0, uint64(listpackHeaderSize)
	for at < uint64(len(listpack)) && listpack[at] != listpackEnd {
		size := elementSize(listpack[at:])
		groups := uint64(bits.Len64(size)+groupBits-1) / groupBits
		if at += size; size == 0 || at+groups >= uint64(len(listpack)) {
			return nil
		}
		disputed := size >= smallestDisputed && size == 1<<(groups*groupBits)-1
		switch isPadded := disputed && listpack[at] == 0; {
		case isPadded:
			if to == Tight {
				repacked, copied = append(append(repacked, listpack[copied:at]...), 0x7F), int(at)+2
			}
			at++
		case disputed && to == Padded:
			// Every group but the first has its high bit set.
			repacked, copied = append(append(repacked, listpack[copied:at]...), 0, 0xFF), int(at)+1
		}
		at += groups
	}
	if repacked == nil {
		return nil
	}
	repacked = append(repacked, listpack[copied:]...)
	binary.LittleEndian.PutUint32(repacked, uint32(len(repacked)))
	return repacked
}

// elementSize returns the size of the first element's encoding and content, or 0 if there is no such encoding.
func elementSize(elements []byte) uint64 {
	var head [5]byte
	copy(head[:], elements)
	switch first := head[0]; {
	case first < 0x80: // An integer of 7 bits.
		return 1
	case first < 0xC0: // A string with a length of 6 bits.
		return 1 + uint64(first&sixBits)
	case first < 0xE0: // An integer of 13 bits.
		return 2
	case first < 0xF0: // A string with a length of 12 bits.
		return 2 + uint64(binary.BigEndian.Uint16(head[:])&0xFFF)
	case first == 0xF0: // A string with a length of 32 bits.
		return 5 + uint64(binary.LittleEndian.Uint32(head[1:]))
	case first <= 0xF4: // An integer of 2, 3, 4 or 8 bytes.
		return 1 + [...]uint64{2, 3, 4, 8}[first-0xF1]
	}
	return 0
}
