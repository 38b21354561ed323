package protocol

// Access is what clients may do on a member. The zero value leaves them the rights of their accounts.
type Access string

// The limits of access.
const (
	ReadOnly Access = "ReadOnly"
	// Closed lets no client log in.
	Closed Access = "Closed"
)

// FollowerAccount is the one under which the follower writes to its instance.
const FollowerAccount = "valkeeper-follower"

// OldestFollowing is the first Valkey that can be kept from expiring and evicting keys by itself.
const OldestFollowing ServerVersion = "8.1"

// Source is in the bundle of an instance that has a follower.
type Source struct {
	Task FollowerTask `json:"task"`
	// Upstream is nil if there is nothing to connect to.
	Upstream *Upstream `json:"upstream,omitempty"`
	Cutover  Cutover   `json:"cutover,omitempty"`
	// Confirmed is a person's word: the Token of the problem that they have answered.
	Confirmed string `json:"confirmed,omitempty"`
	// Yielded is when the instance last gave up data of its own. Bookmarks from before that count for nothing.
	Yielded int64 `json:"yielded,omitempty"`
	// MayReplace is true from then until that data has been replaced.
	MayReplace bool `json:"mayReplace,omitempty"`
	// Presumed is true if no person has said so, since the source is taken to have that data.
	Presumed bool `json:"presumed,omitempty"`
}

// FollowerTask is how far a follower may go.
type FollowerTask string

// The tasks of a follower.
const (
	// TaskInspect changes nothing. The follower only says what it would do.
	TaskInspect FollowerTask = "Inspect"
	// TaskFollow applies the source's writes. A full copy also waits until the members are Closed.
	TaskFollow FollowerTask = "Follow"
	// TaskCleanUp removes the follower's bookkeeping after a cutover.
	TaskCleanUp FollowerTask = "CleanUp"
)

// Cutover is how a follower is to end.
type Cutover string

// The ways to cut over.
const (
	CutoverSafe  Cutover = "Safe"
	CutoverForce Cutover = "Force"
)

// Upstream is how to reach a source.
type Upstream struct {
	Addresses        []string `json:"addresses"`
	SentinelGroup    string   `json:"sentinelGroup,omitempty"`
	Username         string   `json:"username,omitempty"`
	Password         string   `json:"password,omitempty"`
	SentinelPassword string   `json:"sentinelPassword,omitempty"`
	// TLS is nil for a source without it.
	TLS *UpstreamTLS `json:"tls,omitempty"`
}

// UpstreamTLS is what a follower trusts and presents, in PEM.
type UpstreamTLS struct {
	// CA is empty for the public ones.
	CA          string `json:"ca,omitempty"`
	Certificate string `json:"certificate,omitempty"`
	Key         string `json:"key,omitempty"`
	ServerName  string `json:"serverName,omitempty"`
}

// Holding is what a follower has found its instance to hold.
type Holding string

// The kinds of holding. The zero value means that it is not known yet.
const (
	// HoldsOwnData is data that no follower put there, and that nothing allows it to replace.
	HoldsOwnData Holding = "OwnData"
	// HoldsPart is nothing, data that has been yielded, or a copy that is unfinished or has lost a shard.
	HoldsPart Holding = "Part"
	HoldsCopy Holding = "Copy"
	// HoldsFinalCopy is a copy to which nothing more will be applied.
	HoldsFinalCopy Holding = "FinalCopy"
	// HoldsNoTrace is the answer to TaskCleanUp.
	HoldsNoTrace Holding = "NoTrace"
)

// FollowerReport is what a follower knows.
type FollowerReport struct {
	Holding Holding `json:"holding,omitempty"`
	// Linked is true while the writes of every shard of the source arrive and are applied.
	Linked bool `json:"linked,omitempty"`
	Lag    Lag  `json:"lag,omitzero"`
	// Fetching is true while snapshots arrive.
	Fetching bool `json:"fetching,omitempty"`
	// WantsCopy says why a full copy is needed, from when its snapshots have arrived until they are loaded.
	WantsCopy string `json:"wantsCopy,omitempty"`
	// CopiedKeys of TotalKeys have been written by the full copy that is under way.
	CopiedKeys int64 `json:"copiedKeys,omitempty"`
	TotalKeys  int64 `json:"totalKeys,omitempty"`
	// Waiting is what following or a cutover waits for.
	Waiting string        `json:"waiting,omitempty"`
	Problem FollowerError `json:"problem,omitzero"`
	// LeftOut names what the source has and Valkey has no place for, though every key has arrived.
	LeftOut string `json:"leftOut,omitempty"`
	// Outcome comes with HoldsFinalCopy.
	Outcome CutoverOutcome `json:"outcome,omitzero"`
}

// Lag is how far an instance is behind its source.
type Lag struct {
	Bytes   int64 `json:"bytes,omitempty"`
	Seconds int64 `json:"seconds,omitempty"`
}

// FollowerError is what a follower needs a person for.
type FollowerError struct {
	Cause   FollowerCause `json:"cause"`
	Message string        `json:"message"`
	// Token is what a person confirms to have the instance's data replaced by a full copy, or "" if that would not help.
	Token string `json:"token,omitempty"`
}

func (p *FollowerError) Error() string { return p.Message }

// FollowerCause is the kind of a FollowerError.
type FollowerCause string

// The causes.
const (
	// SourceRefuses the follower's password, certificate or commands, or is not what the spec says.
	SourceRefuses FollowerCause = "SourceRefuses"
	// SourceIsStranger is a source whose data is not known to descend from the instance's.
	SourceIsStranger FollowerCause = "SourceIsStranger"
	// CannotHold is a type, a command or a database that the instance lacks.
	CannotHold FollowerCause = "CannotHold"
	DoesNotFit FollowerCause = "DoesNotFit"
	// CountsDiffer keeps a safe cutover from ending.
	CountsDiffer FollowerCause = "CountsDiffer"
)

// CutoverOutcome is how following ended.
type CutoverOutcome struct {
	Forced bool `json:"forced,omitempty"`
	// Held is true if the source's writes were held, and stay so.
	Held bool `json:"held,omitempty"`
	// Unheld names replicas of which some could not be held, or is empty.
	Unheld string `json:"unheld,omitempty"`
	// GivenUp is the lag at a forced cutover.
	GivenUp Lag `json:"givenUp,omitzero"`
}
