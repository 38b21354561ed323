// Package wire is the HTTP API between the end-to-end tests and their client pods.
// Every call is a POST of a JSON request that is answered by a Response.
package wire

import "time"

// Port is where a client pod listens.
const Port = 8080

// MetricsPort is where it serves Kubernetes' external metrics API, once a value has been set.
const MetricsPort = 8443

// The calls, each with its request and its result.
const (
	PathPing        = "/ping"         // nothing, nothing
	PathDo          = "/do"           // Command, []string
	PathHandshake   = "/handshake"    // Target, the serial number of the server's certificate
	PathHold        = "/hold"         // Connection, nothing
	PathDoHeld      = "/held"         // HeldCommand, []string
	PathSeed        = "/seed"         // Keys, nothing
	PathMissing     = "/missing"      // Keys, the number of keys that are absent or wrong
	PathLedgerStart = "/ledger/start" // Ledger, nothing
	PathLedgerRead  = "/ledger/read"  // the ledger's ID, Progress
	PathLedgerStop  = "/ledger/stop"  // the ledger's ID, Progress
	PathLedgerAudit = "/ledger/audit" // Audit, Losses

	PathLoadStart = "/load/start" // Load, nothing
	PathLoadStop  = "/load/stop"  // the load's ID, the number of rounds that succeeded

	PathSample    = "/sample"     // Sample, nothing
	PathDigest    = "/digest"     // DigestRequest, Digest
	PathSync      = "/sync"       // Target, the time that it took to read a snapshot and throw it away
	PathMetricSet = "/metric/set" // the value of every external metric, nothing
	PathStandIn   = "/stand-in"   // StandIn, nothing

	PathBucketCreate = "/bucket/create" // Bucket, nothing
	PathBucketRemove = "/bucket/remove" // Bucket, nothing
	PathBucketList   = "/bucket/list"   // Bucket, the keys of its objects
	PathObjectGet    = "/object/get"    // Object, its data
	PathObjectPut    = "/object/put"    // Object, nothing

	PathGateStart = "/gate/start" // Gate, its port
	PathGateSet   = "/gate/set"   // GateOrder, nothing
	PathGateRead  = "/gate/read"  // the gate's ID, GateReport
)

// Response carries the result of a call, or the error that the server or the network gave.
type Response[T any] struct {
	Result T
	Error  string
}

// Mode is how a client finds the server for a key.
type Mode string

// The modes of go-redis.
const (
	Plain    Mode = "plain"
	Sentinel Mode = "sentinel"
	Cluster  Mode = "cluster"
)

// Target says where to connect and as whom.
type Target struct {
	Mode     Mode
	Address  string
	Username string
	// Password is not a string because JSON would replace bytes that are not UTF-8.
	Password         []byte
	SentinelGroup    string
	SentinelPassword string
	// Retry keeps the retries that go-redis makes by default, as an application would.
	Retry bool
	// Unforwarded fails a connection that the pod at Address passes on to another.
	Unforwarded bool
	// TLS is nil for plain text.
	TLS *TLS
}

// TLS says whom a client trusts and who it is, in PEM. The server's name is always verified.
type TLS struct {
	CA               []byte
	Certificate, Key []byte
	// ServerName replaces the host of each address that is dialled as the name to verify.
	ServerName string
}

// As returns the same target under other credentials.
func (t Target) As(username, password string) Target {
	t.Username, t.Password = username, []byte(password)
	return t
}

// Command runs on a connection of its own. Its reply is flattened into a list of strings.
type Command struct {
	Target Target
	Args   []string
	// Timeout replaces the default of a few seconds.
	Timeout time.Duration
}

// Load is clients that keep a server working until they are stopped.
type Load struct {
	ID      string
	Clients int
	// Args is the command that each repeats. Without one they overwrite random Keys with the values that those have.
	Args []string
	Keys Keys
}

// Connection is opened once and never dialled again.
type Connection struct {
	ID     string
	Target Target
}

// HeldCommand runs on the Connection of that ID.
type HeldCommand struct {
	ID   string
	Args []string
}

// Keys names the keys Prefix0 to Prefix<Count-1>, whose values follow from their names.
type Keys struct {
	Target Target
	Prefix string
	Count  int
	// Size is the least length of a value.
	Size int
	// Noisy fills values with hexadecimal noise, which compresses to no less than half.
	Noisy bool
}

// Ledger writes numbered keys, one at a time, and repeats each until it is acknowledged.
type Ledger struct {
	// ID is also the prefix of the keys, so a hash tag in it keeps them on one shard.
	ID     string
	Target Target
	// Timeout bounds one attempt.
	Timeout time.Duration
	// Wait follows each write with WAIT, to record whether a replica has it.
	Wait bool
	// Reconnects repeats a write once, at once, if its connection was closed, and counts no error for that.
	Reconnects bool
	// Redial makes a new connection for each write, so that each one authenticates.
	Redial bool
	// Size is the least length of a value.
	Size int
}

// Progress is what a ledger has seen so far.
type Progress struct {
	Acknowledged int
	Replicated   int
	Errors       int
	// OutOfMemory counts the errors by which a server said that it was full.
	OutOfMemory int
	LastError   string
	FirstAck    time.Time
	LastAck     time.Time
	// LongestStall is the longest time between two acknowledgements.
	LongestStall time.Duration
}

// Acknowledge counts a write that succeeded at that time.
func (p *Progress) Acknowledge(now time.Time) {
	if p.Acknowledged == 0 {
		p.FirstAck = now
	} else {
		p.LongestStall = max(p.LongestStall, now.Sub(p.LastAck))
	}
	p.LastAck = now
	p.Acknowledged++
}

// Audit reads the acknowledged writes of a stopped ledger or tally back from Target.
type Audit struct {
	ID     string
	Target Target
}

// Losses are the numbers of the keys that an audit did not find.
type Losses struct {
	Acknowledged []int
	// Replicated are those among them that a replica had confirmed.
	Replicated []int
}
