package valkey

import (
	"bytes"
	"encoding/binary"
	"errors"
	"strconv"

	"valkeeper.dev/valkeeper/pkg/protocol"
)

// SnapshotHeaderSize is enough of an RDB file's start for ParseSnapshotHeader.
const SnapshotHeaderSize = 512

// SnapshotHeader is what an RDB file says of itself.
type SnapshotHeader struct {
	// Format is the file's signature, such as REDIS0011.
	Format string
	// Foreign is true for the formats of Redis 7.4 and later, which Valkey loads only once they are converted.
	Foreign bool
	// Writer is the version of the server that saved it, and OldestReader the first Valkey that loads it.
	Writer, OldestReader protocol.ServerVersion
	// Memory is what the server used then, in bytes, or 0 if the file does not say.
	Memory int64
	// Stream and Offset are where replication stood. A server that has had no replica or primary leaves them out.
	Stream string
	Offset int64
}

const (
	signatureSize = 9
	// lastSharedFormat is that of Redis 7.2. Redis and Valkey have gone their own ways since.
	lastSharedFormat = 11
	opcodeAux        = 0xFA
)

// ParseSnapshotHeader reads the start of an RDB file.
func ParseSnapshotHeader(start []byte) (SnapshotHeader, error) {
	signature := start[:min(len(start), signatureSize)]
	digits, isRedis := bytes.CutPrefix(signature, []byte("REDIS"))
	digits, isValkey := bytes.CutPrefix(digits, []byte("VALKEY"))
	number, err := strconv.Atoi(string(digits))
	if err != nil || isRedis == isValkey || len(signature) < signatureSize {
		return SnapshotHeader{}, errors.New("it is not a snapshot in RDB format; a compressed file must be unpacked first")
	}
	aux := parseAux(start[signatureSize:])
	header := SnapshotHeader{Format: string(signature), Writer: protocol.ServerVersion(aux["redis-ver"]), OldestReader: "8.0", Memory: aux.number("used-mem")}
	header.Stream, header.Offset = aux["repl-id"], aux.number("repl-offset")
	if version := aux["valkey-ver"]; version != "" {
		header.Writer = protocol.ServerVersion(version)
	}
	if isValkey {
		header.OldestReader = "9.0"
	}
	header.Foreign = isRedis && number > lastSharedFormat
	return header, nil
}

// parseAux reads the named values that follow the signature, as far as it can.
func parseAux(data []byte) fields {
	aux := fields{}
	for len(data) > 0 && data[0] == opcodeAux {
		name, rest := parseShortString(data[1:])
		aux[name], data = parseShortString(rest)
	}
	return aux
}

// parseShortString reads a string of under 64 bytes, or a number that stands for one. For any other it returns no rest.
func parseShortString(data []byte) (string, []byte) {
	const short, asInt8, asInt16, asInt32 = 0x40, 0xC0, 0xC1, 0xC2
	switch {
	case len(data) == 0:
	case data[0] < short && len(data) > int(data[0]):
		return string(data[1 : 1+data[0]]), data[1+data[0]:]
	case data[0] == asInt8 && len(data) > 1:
		return strconv.Itoa(int(int8(data[1]))), data[2:]
	case data[0] == asInt16 && len(data) > 2:
		return strconv.Itoa(int(int16(binary.LittleEndian.Uint16(data[1:])))), data[3:]
	case data[0] == asInt32 && len(data) > 4:
		return strconv.Itoa(int(int32(binary.LittleEndian.Uint32(data[1:])))), data[5:]
	}
	return "", nil
}
