package wire

import "strings"

// Sample is a set of keys of every type and encoding, with a library of functions. It is the same each time.
type Sample struct {
	Target Target
	// FieldTTLs adds hash fields that expire, which takes Valkey 9 or Redis 7.4.
	FieldTTLs bool
	// SecondDatabase adds a key to database 3.
	SecondDatabase bool
}

// Digest has a checksum for each key of each database and for each library of functions.
// It does not depend on encodings, on the server's version or on how the keys are sharded.
type Digest map[string]string

// StreamWithoutCounters is the type of a stream in a digest of Redis 6, which does not record how many entries a stream
// has had or which was deleted last.
const StreamWithoutCounters = "stream without counters"

// LacksStreamCounters tells that only a digest with NoStreamCounters can equal this one.
func (d Digest) LacksStreamCounters() bool {
	for _, sum := range d {
		if strings.HasPrefix(sum, StreamWithoutCounters) {
			return true
		}
	}
	return false
}

// DigestRequest asks for a Digest. A bare Target decodes as one.
type DigestRequest struct {
	Target
	// NoStreamCounters leaves out what Redis 6 does not record.
	NoStreamCounters bool
	// NoBookmark leaves out the library in which a standby keeps its place in the source's writes.
	NoBookmark bool
}

// Bucket is on an S3 server that speaks plain HTTP.
type Bucket struct {
	Address              string
	AccessKey, SecretKey string
	Name                 string
}

// Object is small enough to travel in one call.
type Object struct {
	Bucket Bucket
	Key    string
	Data   []byte
}

// Gate relays TCP connections, so that one test can disturb its way to a server that others share.
type Gate struct {
	ID string
	// Upstream is empty for a gate that takes connections, and neither answers nor closes them.
	Upstream string
	// Certificate and Key, in PEM, make the gate take TLS connections.
	Certificate, Key []byte
}

// GateMode is what a gate does with traffic.
type GateMode string

// The modes of a gate, which starts open.
const (
	GateOpen GateMode = "open"
	// GateHolding lets an allowance of bytes through, and then none until the next order.
	GateHolding GateMode = "holding"
	// GateBroken closes every connection that has something to relay.
	GateBroken GateMode = "broken"
)

// GateOrder changes the mode of a gate.
type GateOrder struct {
	ID   string
	Mode GateMode
	// Allowance counts both directions.
	Allowance int
}

// GateReport is what a gate has done since its last order.
type GateReport struct {
	// Held is set once traffic has had to wait.
	Held bool
	// Dropped is the number of connections that it has closed.
	Dropped int
}
