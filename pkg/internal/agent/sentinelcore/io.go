package sentinelcore

import (
	"slices"
	"time"

	"valkeeper.dev/valkeeper/pkg/internal/agent/effect"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

// SentinelExited says that the process has ended, other than by a Restart or a Stop.
type SentinelExited struct {
	effect.In
	Outcome string
}

// The effects on the Sentinel.
type (
	// Poll describes those of the groups that the Sentinel watches.
	Poll struct {
		effect.Out
		Groups []protocol.Group
		Then   func(Polled)
	}
	// ForceFailover has the Sentinel promote a replica without an election.
	ForceFailover struct {
		effect.Out
		Group string
		Then  func(error)
	}
	// Proclaim tells the Sentinel of a primary that was chosen in an epoch.
	Proclaim struct {
		effect.Out
		Group   string
		Primary protocol.Endpoint
		Epoch   int64
		Then    func(error)
	}
	// SetDownAfter changes how long a group's servers may be silent.
	SetDownAfter struct {
		effect.Out
		Group   string
		Silence time.Duration
		Then    func(error)
	}
	// Restart kills the Sentinel if it runs, starts it with what CarryOver makes of its memory, and waits until it answers.
	Restart struct {
		effect.Out
		Bundle *protocol.Bundle
		// Previous are the groups that it ran with, and Corrections the primaries that it is to be told of, by group.
		Previous    []protocol.Group
		Corrections map[string]valkey.GroupMemory
		Then        func(error)
	}
	// SetAccounts deletes, creates and replaces accounts.
	SetAccounts struct {
		effect.Out
		Delete []string
		Set    []protocol.Account
		Then   func(error)
	}
	// LoadCertificate writes the certificate's files. It yields whether the Sentinel has noticed them within a second.
	LoadCertificate struct {
		effect.Out
		TLS  *protocol.TLS
		Then func(bool)
	}
	// Stop shuts the Sentinel down.
	Stop struct {
		effect.Out
		Then func(struct{})
	}
)

// Polled is the result of Poll.
type Polled struct {
	Views []protocol.GroupView
	Err   error
}

// changedHands reports whether a group's name has passed to another instance, of which nothing that is known holds.
func changedHands(name string, before, after []protocol.Group) bool {
	instance := func(groups []protocol.Group) string {
		if i := slices.IndexFunc(groups, func(group protocol.Group) bool { return group.Name == name }); i >= 0 {
			return groups[i].Instance
		}
		return ""
	}
	return instance(before) != "" && instance(after) != "" && instance(before) != instance(after)
}

// CarryOver returns what the restarted Sentinel is to remember. It keeps its choice of primary when that member's address
// changes, and never forgets a vote.
func (r Restart) CarryOver(memory valkey.SentinelMemory) valkey.SentinelMemory {
	var before, after []protocol.Member
	for _, group := range r.Previous {
		before = append(before, group.Members...)
	}
	for _, group := range r.Bundle.Groups {
		after = append(after, group.Members...)
	}
	next := valkey.SentinelMemory{CurrentEpoch: memory.CurrentEpoch, Groups: map[string]valkey.GroupMemory{}}
	for name, remembered := range memory.Groups {
		if changedHands(name, r.Previous, r.Bundle.Groups) {
			continue
		}
		if moved, ok := protocol.Find(after, protocol.NameAt(before, remembered.Primary)); ok {
			remembered.Primary = moved.Endpoint
		}
		next.Groups[name] = remembered
	}
	for name, corrected := range r.Corrections {
		corrected.LeaderEpoch = memory.Groups[name].LeaderEpoch
		next.Groups[name], next.CurrentEpoch = corrected, max(next.CurrentEpoch, corrected.ConfigEpoch)
	}
	return next
}
