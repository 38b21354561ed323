// Package rdb reads the snapshots and DUMP payloads of Redis and Valkey, and hands on their values in a form that
// Valkey loads.
//
// Values are not decoded. The reader walks their framing and keeps the bytes, so the server's own loader decodes them
// and memory is bounded by the largest value. Only what Valkey cannot load is converted: Redis's hashes with field
// expiry, and the streams of Redis 8.6 and later. What depends on the version of Valkey is left to Entry.Repack.
//
// What must be decoded is left to github.com/hdt3213/rdb: LZF, the listpacks of hashes with field expiry, and the
// checksum. Its decoder cannot be the whole reader, because it refuses formats 13 and 14 and Redis's slot information,
// verifies no checksum, and decodes a stream's entries into maps, which lose their order and repeated fields.
package rdb

import (
	"bytes"
	"fmt"
	"hash/crc64"
	"math/bits"
	"strconv"

	"github.com/hdt3213/rdb/crc64jones"
)

// Format is the version of a snapshot or a DUMP payload.
type Format int

const (
	// Shared is the format of Redis 7.2 and Valkey 8, which every Valkey loads. The two have gone their own ways since.
	Shared Format = 11
	// Valkey9 adds hashes with field expiry.
	Valkey9 Format = 80

	firstWithChecksum Format = 5
	newestRedis       Format = 14

	signatureSize = 9
	checksumSize  = 8
)

// Foreign reports whether the format is one of Redis 7.4 or later, which Valkey loads only once it is converted.
func (f Format) Foreign() bool { return f > Shared && f < Valkey9 }

// String returns the signature that a snapshot of the format starts with.
func (f Format) String() string {
	if f >= Valkey9 {
		return fmt.Sprintf("VALKEY%03d", int(f))
	}
	return fmt.Sprintf("REDIS%04d", int(f))
}

// check refuses a format that came after this package, since its types and opcodes could mean anything.
func (f Format) check() error {
	if f > newestRedis && f != Valkey9 {
		return &UnsupportedError{What: fmt.Sprintf("the format %s, which is newer than this release of Valkeeper", f)}
	}
	return nil
}

func parseSignature(signature []byte) (Format, error) {
	digits := bytes.TrimLeft(signature, "ADEIKLRSVY")
	number, err := strconv.ParseUint(string(digits), 10, 16)
	if format := Format(number); err == nil && format > 0 && format.String() == string(signature) {
		return format, format.check()
	}
	return 0, &CorruptError{What: "it does not start with the signature of an RDB file"}
}

// The types of values. Redis and Valkey agree up to 21.
const (
	typeString         = 0
	typeList           = 1
	typeSet            = 2
	typeSortedSet      = 3
	typeHash           = 4
	typeSortedSet2     = 5
	typeModuleDraft    = 6
	typeModule         = 7
	typeHashZipmap     = 9
	typeListZiplist    = 10
	typeIntset         = 11
	typeSortedZiplist  = 12
	typeHashZiplist    = 13
	typeQuicklist      = 14
	typeStream         = 15
	typeHashListpack   = 16
	typeSortedListpack = 17
	typeQuicklist2     = 18
	typeStream2        = 19
	typeSetListpack    = 20
	typeStream3        = 21

	typeValkeyHash = 22

	// The drafts are those of Redis 7.4's release candidates.
	typeRedisHashDraft     = 22
	typeRedisListpackDraft = 23
	typeRedisHash          = 24
	typeRedisListpack      = 25
	typeRedisStream4       = 26
	typeRedisStream5       = 27
	typeRedisArray         = 28
)

// The opcodes that stand between values.
const (
	// firstOpcode leaves room for those that later formats add, which count down.
	firstOpcode = 224

	opValkeySlotImport = 243
	opRedisKeyMetadata = 243
	opSlotInfo         = 244
	opFunction         = 245
	opFunctionDraft    = 246
	opModuleAux        = 247
	opIdle             = 248
	opFrequency        = 249
	opAux              = 250
	opResizeDB         = 251
	opExpireMillis     = 252
	opExpireSeconds    = 253
	opSelectDB         = 254
	opEnd              = 255
)

// jones is the checksum's table. The library's own is reached only through a hash that it allocates.
var jones = crc64.MakeTable(bits.Reverse64(crc64jones.Jones))

func checksum(sum uint64, data []byte) uint64 { return crc64jones.Update(sum, jones, data) }
