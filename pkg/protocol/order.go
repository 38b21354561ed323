package protocol

import (
	"time"

	"valkeeper.dev/valkeeper/pkg/slots"
)

// Order asks an agent to do one thing. Exactly one field is set. Every order is safe to repeat, and the agent checks
// again whatever would make it unsafe.
type Order struct {
	// Appoint promotes the member to the primary of a shard that has none.
	Appoint *Promote `json:"appoint,omitempty"`
	// Succeed starts a switchover: the replica takes over from its live primary, and no write is lost.
	Succeed *Switchover `json:"succeed,omitempty"`
	// Revoke makes a primary refuse to hand over to this term or an earlier one. It is refused if that may be too late.
	Revoke int64 `json:"revoke,omitempty"`
	// Depose has the agent kill the primary of this term. It is refused unless the server is frozen, or busy and Overdue.
	Depose int64 `json:"depose,omitempty"`
	// HoldWrites asks a primary to hold writes for a moment, for a replica that has no memory to rewrite its files under them.
	HoldWrites bool `json:"holdWrites,omitempty"`
	// Dismiss acknowledges a demotion: Services no longer route to the old primary, so it may open its port again.
	Dismiss bool `json:"dismiss,omitempty"`
	// Salvage allows a member to repair the only copy by truncating its append-only file.
	Salvage bool `json:"salvage,omitempty"`
	// AwaitRoute returns once the member's node can connect to an address, or has tried for a while.
	AwaitRoute *Endpoint `json:"awaitRoute,omitempty"`
	// Dial is refused unless the member can connect to an address now.
	Dial *Endpoint `json:"dial,omitempty"`

	// Meet introduces a cluster node to other members, by name.
	Meet []string `json:"meet,omitempty"`
	// Forget drops cluster nodes, by ID.
	Forget []string `json:"forget,omitempty"`
	// Claim takes slots that no live primary owns.
	Claim slots.Set `json:"claim,omitempty"`
	// Export starts to move slots, with their keys, to another primary.
	Export *Export `json:"export,omitempty"`
	// CloseSlots clears the marks of key-by-key moves that have no other end.
	CloseSlots []int `json:"closeSlots,omitempty"`
	// Outrank has a primary bump its epoch, unless it has reached this one.
	Outrank int64 `json:"outrank,omitempty"`

	// FailOver asks a Sentinel to replace a primary.
	FailOver *FailOver `json:"failOver,omitempty"`
	// Proclaim tells a Sentinel that the member which one of them chose is a primary now.
	Proclaim *Proclaim `json:"proclaim,omitempty"`
	// Register has an agent remember a group's primary.
	Register *Register `json:"register,omitempty"`
}

// Register is the order to remember a Writer.
type Register struct {
	Group  string `json:"group"`
	Writer Writer `json:"writer"`
	// Busy asks a Sentinel not to take the primary for dead for one more failure timeout, though it may not answer.
	Busy bool `json:"busy,omitempty"`
}

// Promote is the order to become the primary.
type Promote struct {
	// Term is the least term that the new primary may take.
	Term int64 `json:"term"`
	// Holding is the term of the copy that the member was chosen for. If it has restarted since, it refuses.
	Holding int64  `json:"holding"`
	Reason  string `json:"reason"`
	// Slots are those of a new cluster's shard.
	Slots slots.Set `json:"slots,omitempty"`
	// Rivals are the members that the authority could promote instead. Each has to answer the member's agent, so that it can be told.
	Rivals []string `json:"rivals,omitempty"`
}

// Switchover is the order to take over from a live primary.
type Switchover struct {
	Term   int64  `json:"term,omitempty"`
	Reason string `json:"reason"`
}

// Export is the order to move slots. An agent may move only the first of them, and leave the rest to the next order.
type Export struct {
	Slots slots.Set `json:"slots"`
	To    string    `json:"to"`
	// KeyByKey is for servers that cannot move slots atomically, and for finishing what such servers began.
	KeyByKey bool `json:"keyByKey,omitempty"`
}

// FailOver is the order to replace a group's primary, if it is still From.
type FailOver struct {
	Group string `json:"group"`
	From  string `json:"from"`
}

// Proclaim is the order to take a failover as done. A Sentinel that knows of a later one ignores it.
type Proclaim struct {
	Group  string `json:"group"`
	Choice Choice `json:"choice"`
}

// Heartbeat is a primary's request that a replica not take its place for one more failure timeout.
type Heartbeat struct {
	From string `json:"from"`
	Term int64  `json:"term"`
	// Busy is true while the server may not answer its peers. A cluster's replica then stands for no election.
	Busy bool `json:"busy,omitempty"`
}

// HeartbeatAck answers a Heartbeat.
type HeartbeatAck struct {
	Granted bool `json:"granted,omitempty"`
	// Excused is true when the heartbeat was Busy and the replica will stand for no election.
	Excused bool `json:"excused,omitempty"`
	// RivalTerm is set when the member that was asked is itself a confirmed primary, or holds a later one's copy.
	RivalTerm int64 `json:"rivalTerm,omitempty"`
}

// LeaseGrant commits the operator to promote no other primary for one failure timeout after Clock.
type LeaseGrant struct {
	Term  int64         `json:"term"`
	Clock time.Duration `json:"clock"`
}

// PauseRequest asks a primary to pause writes for a handover.
type PauseRequest struct {
	// Term is the successor's, where the operator has chosen it.
	Term int64 `json:"term,omitempty"`
	// Successor names the member that asks, if that will promote itself. An older agent does not say.
	Successor string `json:"successor,omitempty"`
}

// Paused answers a PauseRequest.
type Paused struct {
	// Offset is past the last write that was acknowledged.
	Offset int64 `json:"offset"`
}

// Check asks what a server would say to settings or rules, without changing anything.
type Check struct {
	Settings *Settings   `json:"settings,omitempty"`
	Rules    []RuleCheck `json:"rules,omitempty"`
}

// RuleCheck is one account's rules.
type RuleCheck struct {
	Account string   `json:"account"`
	Rules   []string `json:"rules"`
	// Named are the commands that the rules grant by name and that must not be administrative.
	Named []string `json:"named,omitempty"`
}

// CheckResult holds the server's errors for a Check.
type CheckResult struct {
	Settings string            `json:"settings,omitempty"`
	Rules    map[string]string `json:"rules,omitempty"`
}
