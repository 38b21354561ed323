package protocol

import (
	"cmp"
	"strconv"
	"strings"
	"time"

	"valkeeper.dev/valkeeper/pkg/slots"
)

// ServerState is how far a member's server process has come.
type ServerState string

// The states of a server.
const (
	Starting     ServerState = "Starting"
	Running      ServerState = "Running"
	Unresponsive ServerState = "Unresponsive"
	// Failed means that the server could not start. The agent stays up to say why.
	Failed ServerState = "Failed"
	Exited ServerState = "Exited"
)

// Silence is how long a replica has gone without its primary's heartbeat.
type Silence int

// The degrees of silence.
const (
	Heard Silence = iota
	// Quiet is half the failure timeout: time to query the peers.
	Quiet
	// Silent is the whole failure timeout: any lease that this replica granted has ended.
	Silent
)

// BusyCause is why a server that is alive does not answer.
type BusyCause string

// The causes.
const (
	BusyWithScript BusyCause = "script"
	// BusyWithWork is a long command, or too little CPU.
	BusyWithWork BusyCause = "work"
	BusyWithDisk BusyCause = "disk"
	// BusyWithClients means that maxclients is used up, and that someone has closed the agent's connection.
	BusyWithClients BusyCause = "clients"
)

// Report is what an agent knows about its own member.
type Report struct {
	Member string `json:"member"`
	// Generation is that of the last bundle that was applied in full.
	Generation int64         `json:"generation"`
	State      ServerState   `json:"state"`
	Version    ServerVersion `json:"version,omitempty"`
	// Problem says why the server cannot start, or cannot take its bundle.
	Problem string `json:"problem,omitempty"`
	// DiskProblem says why the server cannot save.
	DiskProblem string `json:"diskProblem,omitempty"`
	// StillWritable is true when the server takes writes in spite of its DiskProblem.
	StillWritable bool `json:"stillWritable,omitempty"`
	// Busy is set while a Running server has not answered for a while. The rest of the report is then as it was before.
	Busy BusyCause `json:"busy,omitempty"`
	// Overdue is true once that has lasted for the busy timeout, and no script could be killed.
	Overdue bool `json:"overdue,omitempty"`
	// HoldsWrites is true when writes have waited for a failure timeout, so that a copy can be made within the memory limit.
	HoldsWrites bool `json:"holdsWrites,omitempty"`
	// Compacting is true until the volume's files are known to load within the memory limit that the member is to get.
	Compacting    bool `json:"compacting,omitempty"`
	RestartNeeded bool `json:"restartNeeded,omitempty"`
	Stopping      bool `json:"stopping,omitempty"`
	// Open is true while the client port listens.
	Open bool `json:"open,omitempty"`
	// SwitchesPorts is true for an agent that can change the ports and TLS of a running server. Older ones cannot.
	SwitchesPorts bool `json:"switchesPorts,omitempty"`
	// HeedsSentinels is true while the member's bundle lets Sentinels promote it.
	HeedsSentinels bool `json:"heedsSentinels,omitempty"`

	// Primary is true once the member is confirmed as its shard's primary, whatever its server believes.
	Primary bool `json:"primary,omitempty"`
	// Accepting is true while it may acknowledge writes.
	Accepting bool `json:"accepting,omitempty"`
	// Claiming is true when the server is a primary that is not confirmed yet.
	Claiming bool `json:"claiming,omitempty"`
	// Why says how the member became the primary.
	Why Promotion `json:"why,omitzero"`
	// WantsVouch is true while a primary cannot hear all its replicas and needs a lease from the operator.
	WantsVouch bool `json:"wantsVouch,omitempty"`
	// AwaitsFirstLease is true while a primary that the operator has promoted has had no lease.
	AwaitsFirstLease bool `json:"awaitsFirstLease,omitempty"`
	// Demoted is true from the loss of the primary role until the operator has turned clients away from the member.
	Demoted bool `json:"demoted,omitempty"`
	// Revocable is true while a primary can call a handover off: it has paused for no one who may have taken over.
	Revocable bool `json:"revocable,omitempty"`
	// Revoked is the latest term that the primary has promised not to hand over to.
	Revoked int64 `json:"revoked,omitempty"`

	Following string `json:"following,omitempty"`
	// Linked is true while replication from Following is up and the first sync is done.
	Linked  bool    `json:"linked,omitempty"`
	Silence Silence `json:"silence,omitempty"`
	// Syncing is true during a full sync. SyncProblem is the server's reason for failing to sync, again and again.
	Syncing     bool   `json:"syncing,omitempty"`
	SyncProblem string `json:"syncProblem,omitempty"`
	// Takeover is how the member's latest attempts to take over from its primary have gone.
	Takeover Attempts `json:"takeover,omitzero"`
	// LeftBehind is true while another member's volume may have writes that this live copy lacks.
	LeftBehind bool `json:"leftBehind,omitempty"`
	// Stranded is true when the authority has failed to promote the holder of the best copy, or to confirm a promotion.
	Stranded bool `json:"stranded,omitempty"`

	Copy    Copy          `json:"copy,omitzero"`
	Restore RestoreReport `json:"restore,omitzero"`
	// Access is what the server enforces, and AdmitsFollower is true once it has the follower's account. An agent that is
	// older than spec.source says neither.
	Access         Access `json:"access,omitempty"`
	AdmitsFollower bool   `json:"admitsFollower,omitempty"`
	// Superseded is true while the follower of another instance holds the server's writes after its cutover.
	Superseded bool `json:"superseded,omitempty"`
	// Follower is all that a follower reports, beside its name and the generation.
	Follower FollowerReport `json:"follower,omitzero"`
	// RejectedAccounts maps the accounts that the server refused to its words.
	RejectedAccounts map[string]string `json:"rejectedAccounts,omitempty"`

	// Notices are the latest things that are worth an Event, oldest first.
	Notices []Notice `json:"notices,omitempty"`

	Cluster *ClusterView `json:"cluster,omitempty"`
	// Groups are those that a Sentinel watches. A cluster's member fills in only the name and the Writer.
	Groups []GroupView `json:"groups,omitempty"`

	Gauges Gauges `json:"gauges,omitzero"`
}

// Promotion says how a member became the primary.
type Promotion struct {
	Planned bool   `json:"planned,omitempty"`
	Reason  string `json:"reason,omitempty"`
	// Renewed is true when the member was the primary already, and took a new term after a gap in its lease.
	Renewed bool `json:"renewed,omitempty"`
	// Base is the copy that the term began with, and BaseOffset how far that had come if it had an offset.
	Base       BaseCopy `json:"base,omitzero"`
	BaseOffset int64    `json:"baseOffset,omitempty"`
}

// BaseCopy is the part of a Copy that tells which writes it may lack.
type BaseCopy struct {
	Term     int64 `json:"term,omitempty"`
	Skipped  bool  `json:"skipped,omitempty"`
	Written  int64 `json:"written,omitempty"`
	Periodic bool  `json:"periodic,omitempty"`
}

// Attempts counts the failures in a row of something that is tried again with back-off.
type Attempts struct {
	Failures   int    `json:"failures,omitempty"`
	Error      string `json:"error,omitempty"`
	BackingOff bool   `json:"backingOff,omitempty"`
}

// Notice is something that happened on a member and is worth an Event.
type Notice struct {
	// At orders a member's notices, in Unix nanoseconds.
	At int64 `json:"at"`
	// Reverted are options that had been changed by hand.
	Reverted []string `json:"reverted,omitempty"`
	// OverwrittenBy is a primary whose copy replaced the member's, though it lacked writes that the member had acknowledged.
	OverwrittenBy string `json:"overwrittenBy,omitempty"`
	// Busy tells of a server that was too busy to answer.
	Busy *BusyNotice `json:"busy,omitempty"`
	// Relief is what the agent did to keep the container within its memory limit.
	Relief Relief `json:"relief,omitempty"`
}

// BusyNotice describes a time for which a server did not answer.
type BusyNotice struct {
	Cause  BusyCause     `json:"cause"`
	Waited time.Duration `json:"waited"`
	// Command is the name of the slowest command of that time, if the slow log has one.
	Command string `json:"command,omitempty"`
	// ScriptKilled is true when the agent ended the script.
	ScriptKilled bool `json:"scriptKilled,omitempty"`
}

// Relief is a way to keep a copy of the data from using up the memory.
type Relief string

// The reliefs.
const (
	// HeldForFork holds writes, each of which makes the kernel copy a page while a child of the server runs.
	HeldForFork Relief = "heldForFork"
	// HeldForReplica holds writes, which pile up for a replica while it loads its snapshot or rewrites its files.
	HeldForReplica Relief = "heldForReplica"
	// EndedChild ends the child. The server or its client tries again.
	EndedChild Relief = "endedChild"
)

// Writer is what a primary leaves with the agents of Sentinels or of other shards, so that it is still known when the primary is lost.
type Writer struct {
	Primary string   `json:"primary"`
	Term    int64    `json:"term"`
	Offset  int64    `json:"offset,omitempty"`
	Missed  []string `json:"missed,omitempty"`
}

// Compare orders by age. Where no write came in between, the later is the one by which replicas have caught up.
func (w Writer) Compare(other Writer) int {
	return cmp.Or(cmp.Compare(w.Term, other.Term), cmp.Compare(w.Offset, other.Offset), cmp.Compare(len(other.Missed), len(w.Missed)))
}

// Copy describes the data that a member holds.
type Copy struct {
	// Term identifies the primary that the data last came from, and rises with every promotion. Zero: no data.
	Term int64 `json:"term,omitempty"`
	// Stream is the replication ID that a primary writes under in this term.
	Stream string `json:"stream,omitempty"`
	// Live is true when the server has been in sync since it started, and so its offset means something.
	Live       bool `json:"live,omitempty"`
	WasPrimary bool `json:"wasPrimary,omitempty"`
	// InSync are the replicas that were keeping up when this member was last the primary.
	InSync []string `json:"inSync,omitempty"`
	// Missed are the others that were not keeping up when it took a write, and have not caught up since.
	Missed []string `json:"missed,omitempty"`
	// MissedOffset is one that they had yet to reach, or zero where they lack the writes of an earlier term.
	MissedOffset int64 `json:"missedOffset,omitempty"`
	// Skipped is true when the server failed to run commands of its primary. Its offset does not show that.
	Skipped bool `json:"skipped,omitempty"`
	// SavedOffset is how far the snapshot that the server started from had come in this term, or UnknownOffset.
	SavedOffset int64 `json:"savedOffset,omitempty"`
	// Written is when the files that the server started from were last written, in Unix milliseconds.
	Written int64 `json:"written,omitempty"`
	// Periodic is true when those files are a snapshot that no shutdown wrote, and so may be far behind.
	Periodic bool `json:"periodic,omitempty"`
	// UnlinkedAt is when a live replica whose link is down last had it up, in Unix milliseconds.
	UnlinkedAt int64 `json:"unlinkedAt,omitempty"`
	// Unsaved is true while a volume lags behind a full sync.
	Unsaved bool `json:"unsaved,omitempty"`
	Damaged bool `json:"damaged,omitempty"`
}

// UnknownOffset is the SavedOffset of a snapshot that does not say.
const UnknownOffset = -1

// Gauges are the parts of a report that change all the time.
type Gauges struct {
	Offset     int64 `json:"offset,omitempty"`
	Keys       int64 `json:"keys,omitempty"`
	UsedMemory int64 `json:"usedMemory,omitempty"`
	// DataMemory is the part of UsedMemory that a server would need again to load a snapshot.
	DataMemory int64 `json:"dataMemory,omitempty"`
	// LastingKeys are those without an expiry.
	LastingKeys int64 `json:"lastingKeys,omitempty"`
	// DiskUsed is the size of the files in the data folder.
	DiskUsed int64 `json:"diskUsed,omitempty"`

	// Databases is one more than the highest database that has keys.
	Databases int32 `json:"databases,omitempty"`
	// Clock is the agent's monotonic time. A LeaseGrant quotes it, so that a late one grants nothing.
	Clock time.Duration `json:"clock,omitempty"`
}

// ClusterView is the cluster as one member sees it.
type ClusterView struct {
	OK bool `json:"ok,omitempty"`
	// Founding is true for a first primary of a new cluster, until that is ok. No client is routed to it before.
	Founding bool          `json:"founding,omitempty"`
	Self     ClusterNode   `json:"self"`
	Peers    []ClusterNode `json:"peers,omitempty"`
	// Importing and Migrating map the slots of unfinished key-by-key moves to the node at the other end.
	Importing map[int]string `json:"importing,omitempty"`
	Migrating map[int]string `json:"migrating,omitempty"`
	Move      Move           `json:"move,omitzero"`
	// LastMove is when the member last began to export slots, in Unix nanoseconds.
	LastMove int64 `json:"lastMove,omitempty"`
}

// Peer finds another node by ID.
func (v *ClusterView) Peer(id string) (ClusterNode, bool) {
	for _, peer := range v.Peers {
		if peer.ID == id {
			return peer, true
		}
	}
	return ClusterNode{}, false
}

// ClusterNode is one node of a cluster.
type ClusterNode struct {
	ID string `json:"id"`
	// PrimaryID is empty for a primary.
	PrimaryID string    `json:"primaryID,omitempty"`
	Slots     slots.Set `json:"slots,omitempty"`
	Connected bool      `json:"connected,omitempty"`
	Failing   bool      `json:"failing,omitempty"`
	// Unanswered is true while a ping to the node is overdue. A link counts as Connected from the moment that it is dialled.
	Unanswered bool `json:"unanswered,omitempty"`
	// Epoch ranks a primary's claims. A replica shows its primary's.
	Epoch int64 `json:"epoch,omitempty"`
	// Replaced is true when another node has answered at this one's address.
	Replaced bool `json:"replaced,omitempty"`
	// Client is where clients are sent to reach the node.
	Client Endpoint `json:"client,omitzero"`
}

// Heard reports whether the node has a link, and answers on it.
func (n ClusterNode) Heard() bool { return n.Connected && !n.Unanswered }

// Move is the state of a member's latest export of slots.
type Move struct {
	Running bool `json:"running,omitempty"`
	// Error is why the last attempt failed, and BackingOff is true until it is time for another.
	Error      string `json:"error,omitempty"`
	BackingOff bool   `json:"backingOff,omitempty"`
	// NeedsHelp is true when the Error will recur until a person acts.
	NeedsHelp bool `json:"needsHelp,omitempty"`
}

// GroupView is one shard as one Sentinel sees it.
type GroupView struct {
	Name    string `json:"name"`
	Primary string `json:"primary,omitempty"`
	// Epoch orders Sentinels' choices of primary.
	Epoch int64 `json:"epoch,omitempty"`
	// Healthy is true when the primary answers and no failover away from it has begun.
	Healthy     bool `json:"healthy,omitempty"`
	FailingOver bool `json:"failingOver,omitempty"`
	// Unlinked is true when all that is amiss is that the Sentinel has no link to the primary, as after a few busy seconds.
	// It still waits out the failure timeout from LastPong.
	Unlinked bool `json:"unlinked,omitempty"`
	// Choice is set while the Sentinel leads a failover, and has yet to see that the replica it chose is a primary.
	Choice Choice `json:"choice,omitzero"`
	// Candidates are the replicas that the Sentinel could promote, and Preferred those that asked to be.
	Candidates []string `json:"candidates,omitempty"`
	Preferred  []string `json:"preferred,omitempty"`
	// Peers counts the other Sentinels that it is connected to.
	Peers int `json:"peers,omitempty"`
	// Strangers counts the replicas that it lists at addresses which no member has.
	Strangers int `json:"strangers,omitempty"`
	// Down lists the servers and Sentinels that it gets no good answer from. Only its own agent needs that.
	Down []Endpoint `json:"-"`
	// LastPong is how long ago the primary answered. It changes all the time, and so may Writer.
	LastPong time.Duration `json:"lastPong,omitempty"`
	Writer   Writer        `json:"writer,omitzero"`
}

// Choice is the member that a Sentinel promotes, and the epoch of that failover.
type Choice struct {
	Member string `json:"member"`
	Epoch  int64  `json:"epoch"`
}

// Group finds a Sentinel's view of a group.
func (r *Report) Group(name string) (GroupView, bool) {
	for _, group := range r.Groups {
		if group.Name == name {
			return group, true
		}
	}
	return GroupView{}, false
}

// ServerVersion is a Valkey version such as "9.1.0".
type ServerVersion string

// Major returns the first number, or 0 if the version is unknown.
func (v ServerVersion) Major() int { return v.Number() / 1e6 }

// Release orders versions by their first two numbers. A later release may have commands that an earlier one lacks.
func (v ServerVersion) Release() int { return v.Number() / 1e3 }

// AtLeast reports whether the version is the given one or later.
func (v ServerVersion) AtLeast(other ServerVersion) bool { return v.Number() >= other.Number() }

// Number orders versions.
func (v ServerVersion) Number() int {
	number := 0
	parts := append(strings.SplitN(string(v), ".", 3), "", "")
	for _, part := range parts[:3] {
		n, _ := strconv.Atoi(part) // What is not a number counts as zero.
		number = number*1000 + n
	}
	return number
}
