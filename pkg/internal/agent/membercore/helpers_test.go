package membercore

import (
	"time"

	"valkeeper.dev/valkeeper/pkg/internal/agent/volume"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

const mib = 1 << 20

var noon = time.Date(2026, time.January, 1, 12, 0, 0, 0, time.UTC)

// pairUnder returns the bundle of a shard of two members, a and b.
func pairUnder(authority protocol.Authority) *protocol.Bundle {
	return &protocol.Bundle{
		Generation: 1, Authority: authority, Fencing: true, FailureTimeout: time.Minute, Keys: protocol.Keys{"key"},
		Members: []protocol.Member{{Name: "a", Endpoint: protocol.Endpoint{Host: "a"}}, {Name: "b", IP: "10.0.0.2", Endpoint: protocol.Endpoint{Host: "b"}}},
	}
}

// liveReplica returns member a, with a live copy of term 5, at noon.
func liveReplica(bundle *protocol.Bundle) *member {
	m := newMember(Identity{Name: "a", Version: "9.1.0"}, bundle, volume.State{}, noon.Add(-24*time.Hour))
	m.out.Begin(noon)
	m.server.booted, m.server.state, m.copy = true, protocol.Running, protocol.Copy{Term: 5, Live: true}
	return m
}

// leasedAgo returns a primary under Sentinel that was last granted a lease so long ago.
func leasedAgo(ago time.Duration) *member {
	m := liveReplica(pairUnder(protocol.BySentinel))
	m.server.info.Primary, m.copy.Term = true, 4
	m.becomePrimary(5, protocol.Promotion{}, nil)
	m.primary.recorded = true
	m.primary.extendLease(noon.Add(-ago), m.bundle)
	return m
}

// pollReplica has a primary at one offset, with a change for each byte, see its replica at another.
func (m *member) pollReplica(own, theirs int64) {
	replica := valkey.Replica{Endpoint: m.others[0].Endpoint, Online: true, Offset: theirs}
	m.recordPoll(Polled{Info: valkey.Info{Primary: true, Offset: own, Changes: own, Replicas: []valkey.Replica{replica}}})
	m.judgeReplicas()
}
