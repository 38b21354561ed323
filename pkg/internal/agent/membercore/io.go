package membercore

import (
	"context"
	"time"

	"valkeeper.dev/valkeeper/pkg/agent/pod"
	"valkeeper.dev/valkeeper/pkg/internal/agent/effect"
	"valkeeper.dev/valkeeper/pkg/internal/agent/forward"
	"valkeeper.dev/valkeeper/pkg/internal/agent/volume"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/slots"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

// The events of a member, beside those of package effect.
type (
	// HeartbeatRequest is a primary's request for a lease.
	HeartbeatRequest = effect.Request[protocol.Heartbeat, protocol.HeartbeatAck]
	// LeaseGrantRequest is the operator's grant of one.
	LeaseGrantRequest = effect.Request[protocol.LeaseGrant, struct{}]
	// PauseRequest is a successor's request to pause writes.
	PauseRequest = effect.Request[protocol.PauseRequest, protocol.Paused]
	// UploadRequest is a step in the upload of a restore's snapshot.
	UploadRequest = effect.Request[Upload, struct{}]

	// ServerExited says that the server's process has ended.
	ServerExited struct {
		effect.In
		// Outcome is how it ended, in words.
		Outcome string
		// Failure is what its output says of a failed start. It is zero if the server was killed for no fault of its own.
		Failure StartFailure
	}
	// WritesHeld says that the memory guard has paused writes for HoldLength.
	WritesHeld struct{ effect.In }
	// MemoryRelieved says what the memory guard has done.
	MemoryRelieved struct {
		effect.In
		Relief protocol.Relief
	}
)

// StartFailure is why a server did not start. Damaged blames its files, and TooLarge the memory that they take.
type StartFailure struct {
	Problem           string
	Damaged, TooLarge bool
}

// Server is the part of *valkey.Conn that Commands use.
type Server interface {
	SetOptions(ctx context.Context, options map[string]string) error
	Follow(ctx context.Context, primary protocol.Endpoint) error
	Lead(ctx context.Context) error
	PauseWrites(ctx context.Context, limit time.Duration) error
	ResumeWrites(ctx context.Context) error
	DropBookmark(ctx context.Context) error
	RequestAcks(ctx context.Context) error
	Save(ctx context.Context) error
	RewriteAOF(ctx context.Context) error
	DropOldClients(ctx context.Context, age time.Duration) error
	DropOldReaders(ctx context.Context, age time.Duration) error

	MeetAt(ctx context.Context, server protocol.Endpoint) error
	Forget(ctx context.Context, id string) error
	Replicate(ctx context.Context, id string) error
	Failover(ctx context.Context, mode valkey.FailoverMode) error
	SetEpoch(ctx context.Context, epoch int) error
	BumpEpoch(ctx context.Context) error
	AddSlots(ctx context.Context, set slots.Set) error
	UnassignSlots(ctx context.Context, set slots.Set) error
	CloseSlot(ctx context.Context, slot int) error
	DropSlots(ctx context.Context, set slots.Set) error
}

// Command is one call to the server. The order of its parameters is that of a method expression such as Server.Lead.
type Command func(Server, context.Context) error

// with returns the Command that calls a method of Server with an argument.
func with[Argument any](method func(Server, context.Context, Argument) error, argument Argument) Command {
	return func(server Server, ctx context.Context) error { return method(server, ctx, argument) }
}

// The effects on the server.
type (
	// Poll reads INFO and, if asked, the cluster's state. It has no timeout.
	Poll struct {
		effect.Out
		Cluster bool
		Then    func(Polled)
	}
	// Run sends a command. One that times out may still be run later.
	Run struct {
		effect.Out
		Command Command
		Timeout time.Duration
		Then    func(error)
	}
	// SetGates sets the options that follow the role, and then disconnects the clients if asked to.
	SetGates struct {
		effect.Out
		Gates       Gates
		Bundle      *protocol.Bundle
		DropClients bool
		Timeout     time.Duration
		Then        func(error)
	}
	// Configure gives the server a bundle's accounts, options and certificate, and reverts changes made by hand.
	Configure struct {
		effect.Out
		Bundle  *protocol.Bundle
		Timeout time.Duration
		Then    func(Configured)
	}
	// KillScript ends the script that keeps the server busy. It is the one command that such a server runs.
	KillScript struct {
		effect.Out
		Timeout time.Duration
		Then    func(error)
	}
	// DropHungClients disconnects the clients that a pause has left hanging.
	DropHungClients struct {
		effect.Out
		Then func(error)
	}
	// ReadSlowLog yields the name of the slowest command since a time, or "".
	ReadSlowLog struct {
		effect.Out
		Since   time.Time
		AtLeast time.Duration
		Then    func(string)
	}
	// Export moves slots, with their keys, to another primary.
	Export struct {
		effect.Out
		Order              protocol.Export
		Bundle             *protocol.Bundle
		SourceID, TargetID string
		// TargetIsNew is true when the target has no slots yet, and so lacks the functions.
		TargetIsNew bool
		// Failures counts recent ones, each of which halves a portion.
		Failures int
		Then     func(error)
	}
)

// Polled is the result of Poll.
type Polled struct {
	Info    valkey.Info
	Cluster *protocol.ClusterView
	// SyncComplaint is the server's last warning about its link to a primary.
	SyncComplaint string
	ComplainedAt  time.Time
	Err           error
}

// Configured is the result of Configure. It describes the server even if there was an error.
type Configured struct {
	// Generation is that of the last bundle that was applied in full.
	Generation int64
	// Problem is the server's reason to refuse an option.
	Problem       string
	RestartNeeded bool
	// Access and AdmitsFollower are as of Generation.
	Access         protocol.Access
	AdmitsFollower bool
	// SavesOnSchedule is true unless the option save is empty, and FailedSaveStopsWrites follows from that and another option.
	SavesOnSchedule, FailedSaveStopsWrites bool
	// RejectedAccounts maps the accounts that the server refused to its words.
	RejectedAccounts map[string]string
	// DiskUsed is the size of the files in the data folder.
	DiskUsed int64
	// Reverted names the options that had been changed by hand.
	Reverted []string
	Err      error
}

// The effects on the process and the volume.
type (
	// Start writes the configuration and starts the server. ServerExited follows when it ends.
	Start struct {
		effect.Out
		Bundle *protocol.Bundle
		// AOF says which kind of file the server is to load.
		AOF  bool
		Then func(error)
	}
	// Send sends the server a signal.
	Send struct {
		effect.Out
		Signal Signal
	}
	// Forward has the agent take the pod's client ports and pass connections on. The zero route ends that.
	Forward struct {
		effect.Out
		Route forward.Route
	}
	// Inspect asks the kernel and the connection about a server that may have stalled.
	Inspect struct {
		effect.Out
		Then func(Symptoms)
	}
	// ChangeVolume calls a function on the volume. The core has one of these in flight at most.
	ChangeVolume struct {
		effect.Out
		Change func(*volume.Volume) error
		Then   func(VolumeChanged)
	}
)

// Signal is what a Send does to the server.
type Signal int

// The signals.
const (
	Stop Signal = iota
	Kill
	Suspend
	Resume
)

// Symptoms is the result of Inspect. Wait is zero unless a command is waiting for the server.
type Symptoms struct {
	pod.Activity
	valkey.Wait
}

// VolumeChanged is the result of ChangeVolume.
type VolumeChanged struct {
	volume.State
	Err error
}

// The effects on peers, beside those of package effect.
type (
	// SendHeartbeats yields one ack for each peer. That of a peer which does not answer is zero.
	SendHeartbeats struct {
		effect.Out
		Peers   []protocol.Member
		Keys    protocol.Keys
		Beat    protocol.Heartbeat
		Timeout time.Duration
		Then    func([]protocol.HeartbeatAck)
	}
	// RequestPause asks the primary to pause writes for a handover.
	RequestPause struct {
		effect.Out
		Primary protocol.Member
		Keys    protocol.Keys
		Request protocol.PauseRequest
		Timeout time.Duration
		Then    func(PauseResult)
	}
	// NotifyPeers spares the other members the wait for their next poll.
	NotifyPeers struct {
		effect.Out
		Peers   []protocol.Member
		Keys    protocol.Keys
		Timeout time.Duration
		Then    func([]error)
	}
)

// PauseResult is the result of RequestPause.
type PauseResult struct {
	protocol.Paused
	Err error
}
