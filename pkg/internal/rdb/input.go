package rdb

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"

	"github.com/hdt3213/rdb/lzf"
)

const (
	bufferSize = 128 << 10
	// largestIdleBuffer is how much room is kept once the value that needed it has passed.
	largestIdleBuffer = 4 << 20
	// largestLZFRatio is reached by back references alone, each of which makes 264 bytes out of three.
	largestLZFRatio = 88
)

// The first byte of a length that does not fit in 14 bits, or of a string that is not stored as it is.
const (
	length32  = 0x80
	length64  = 0x81
	asInt8    = 0xC0
	asInt16   = 0xC1
	asInt32   = 0xC2
	asLZF     = 0xC3
	length14  = 0x40
	sixBits   = 0x3F
	maxLength = 1<<14 - 1
)

// input reads the numbers and strings that everything else is made of. It holds what it has read since release in one
// piece, so a value is never copied. The first error stays, and every later read gives zero.
type input struct {
	// source is nil if buf is all there is.
	source io.Reader
	buf    []byte
	// buf[start:next] is held, and buf[next:] is unread.
	start, next int
	// sum is the checksum of what came before buf.
	sum uint64
	err error
}

func (in *input) fail(err error) {
	if in.err == nil {
		in.err = err
	}
}

func (in *input) corrupt(format string, args ...any) {
	in.fail(&CorruptError{What: fmt.Sprintf(format, args...)})
}

func (in *input) release()     { in.start = in.next }
func (in *input) held() []byte { return in.buf[in.start:in.next:in.next] }

// checksum covers everything that has been taken.
func (in *input) checksum() uint64 { return checksum(in.sum, in.buf[:in.next]) }

// take returns the next n bytes, which are valid until the next read, or nil after an error.
func (in *input) take(n uint64) []byte {
	for in.err == nil && uint64(len(in.buf)-in.next) < n {
		in.fill()
	}
	if in.err != nil {
		return nil
	}
	in.next += int(n)
	return in.buf[in.next-int(n) : in.next]
}

func (in *input) fill() {
	if in.source == nil {
		in.corrupt("it ends in the middle of a value")
		return
	}
	if len(in.buf) == cap(in.buf) || in.start > largestIdleBuffer {
		in.makeRoom()
	}
	n, err := io.ReadAtLeast(in.source, in.buf[len(in.buf):cap(in.buf)], 1)
	in.buf = in.buf[:len(in.buf)+n]
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	in.fail(err)
}

// makeRoom sizes the buffer by what has arrived, and never by a length that the input claims.
func (in *input) makeRoom() {
	in.sum = checksum(in.sum, in.buf[:in.start])
	kept, room := in.buf[in.start:], in.buf[:0]
	if want := max(bufferSize, len(kept)+len(kept)/2); want > cap(room) || cap(room) > max(largestIdleBuffer, 2*want) {
		room = make([]byte, 0, want)
	}
	in.buf, in.start, in.next = append(room, kept...), 0, in.next-in.start
}

func (in *input) byte() byte {
	if b := in.take(1); b != nil {
		return b[0]
	}
	return 0
}

func (in *input) littleEndian(size uint64) uint64 {
	var whole [8]byte
	copy(whole[:], in.take(size))
	return binary.LittleEndian.Uint64(whole[:])
}

func (in *input) bigEndian(size uint64) uint64 {
	var whole [8]byte
	copy(whole[8-size:], in.take(size))
	return binary.BigEndian.Uint64(whole[:])
}

func (in *input) length() uint64 { return in.lengthFrom(in.byte()) }

func (in *input) lengthFrom(first byte) uint64 {
	switch {
	case first < length14:
		return uint64(first)
	case first < length32:
		return uint64(first&sixBits)<<8 | uint64(in.byte())
	case first == length32:
		return in.bigEndian(4)
	case first == length64:
		return in.bigEndian(8)
	}
	in.corrupt("no length starts with the byte %#x", first)
	return 0
}

func (in *input) skipLengths(count int) {
	for range count {
		in.length()
	}
}

// each reads a count, and calls the function that often, or until there is an error.
func (in *input) each(read func()) uint64 {
	count := in.length()
	for i := uint64(0); i < count && in.err == nil; i++ {
		read()
	}
	return count
}

func (in *input) skipString() {
	switch first := in.byte(); first {
	case asInt8, asInt16, asInt32:
		in.take(1 << (first - asInt8))
	case asLZF:
		packed := in.length()
		in.length()
		in.take(packed)
	default:
		in.take(in.lengthFrom(first))
	}
}

// appendString decodes the next string.
func (in *input) appendString(dst []byte) []byte {
	switch first := in.byte(); first {
	case asInt8:
		return strconv.AppendInt(dst, int64(int8(in.byte())), 10)
	case asInt16:
		return strconv.AppendInt(dst, int64(int16(in.littleEndian(2))), 10)
	case asInt32:
		return strconv.AppendInt(dst, int64(int32(in.littleEndian(4))), 10)
	case asLZF:
		return append(dst, in.decompress()...)
	default:
		return append(dst, in.take(in.lengthFrom(first))...)
	}
}

func (in *input) decompress() []byte {
	packedSize, size := in.length(), in.length()
	packed := in.take(packedSize)
	if size <= uint64(len(packed))*largestLZFRatio {
		if plain, err := lzf.Decompress(packed, len(packed), int(size)); err == nil && uint64(len(plain)) == size {
			return plain
		}
	}
	in.corrupt("a compressed string cannot be unpacked")
	return nil
}

func appendLength(dst []byte, n uint64) []byte {
	switch {
	case n <= sixBits:
		return append(dst, byte(n))
	case n <= maxLength:
		return append(dst, length14|byte(n>>8), byte(n))
	case n <= math.MaxUint32:
		return binary.BigEndian.AppendUint32(append(dst, length32), uint32(n))
	}
	return binary.BigEndian.AppendUint64(append(dst, length64), n)
}

func appendString[S string | []byte](dst []byte, s S) []byte {
	return append(appendLength(dst, uint64(len(s))), s...)
}
