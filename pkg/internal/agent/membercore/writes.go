package membercore

import (
	"slices"
	"time"

	"valkeeper.dev/valkeeper/pkg/internal/agent/effect"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

// writes is what a primary knows of the writes that it has taken in its term, and so of who lacks them.
type writes struct {
	// taken is true once there has surely been a write. The latest lies between the offsets after and through.
	taken          bool
	after, through int64
	replicas       map[string]progress
	// A replica that keeps up has reached due, the offset of a while ago. next takes its place in time.
	due, next int64
	nextAt    time.Time
	// ackRequests counts how often in a row replicas that have acknowledged nothing were asked to. awaitsAcks is true until the next sync.
	ackRequests int
	awaitsAcks  bool
}

// progress is how far one replica has come.
type progress struct {
	// acked is the offset that it last acknowledged, also when it has gone since.
	acked int64
	// goal is the offset that it has to reach after it has connected, before it counts as in sync.
	goal      int64
	connected bool
}

// observe goes by the count of changes. The offset also moves for pings and for the Sentinels' messages.
func (w *writes) observe(before, info valkey.Info) {
	saved := info.Changes < before.Changes || !info.LastSave.Equal(before.LastSave)
	switch {
	case !info.Primary:
	case info.Changes > before.Changes:
		w.taken, w.after, w.through = true, before.Offset, info.Offset
	case saved && info.Offset > before.Offset:
		// A save sets the count back, and may hide a write. That is enough to wait for this copy, but not to report a loss.
		w.through = info.Offset
	}
}

// keepsUp updates a replica's progress, and reports whether it is in sync.
func (w *writes) keepsUp(other protocol.Member, connected []valkey.Replica, lagLimit time.Duration) bool {
	p, inSync := w.replicas[other.Name], false
	wasConnected := p.connected
	p.connected = false
	for _, replica := range connected {
		// One that is loading its snapshot is online, with no lag and at offset zero.
		if replica.Endpoint != other.Endpoint || !replica.Online || replica.Offset == 0 {
			continue
		}
		if !wasConnected {
			p.goal = w.through
		}
		p.connected, p.acked = true, max(p.acked, replica.Offset)
		inSync = inSync || replica.Lag <= lagLimit && replica.Offset >= max(w.due, p.goal)
	}
	if w.replicas == nil {
		w.replicas = map[string]progress{}
	}
	w.replicas[other.Name] = p
	return inSync
}

// judgeReplicas works out which of the others keep up with this primary, and which have missed a write.
func (m *member) judgeReplicas() {
	w, now := &m.writes, m.out.Now
	patience := m.bundle.FailureTimeout + time.Second
	mayTrail := patience
	if m.stopping() {
		mayTrail = time.Second // The primary has only seconds left to say who lacks its writes.
	}
	if !effect.Within(mayTrail, w.nextAt, now) {
		w.due, w.next, w.nextAt = w.next, m.server.info.Offset, now
	}
	lagLimit := patience
	if effect.Within(patience, m.stall.lastBusyAt, now) {
		lagLimit += m.stall.lastBusyFor // A busy primary reads no acknowledgements.
	}

	var inSync, missed []string
	for _, other := range m.others {
		if w.keepsUp(other, m.server.info.Replicas, lagLimit) {
			inSync = append(inSync, other.Name)
		} else if w.replicas[other.Name].acked < w.through || slices.Contains(m.copy.Missed, other.Name) {
			missed = append(missed, other.Name)
		}
	}
	if !slices.Equal(missed, m.copy.Missed) {
		m.registerAt = time.Time{}
	}
	// The offset moves only when it has to, since the operator stores each change.
	if len(missed) == 0 {
		m.copy.MissedOffset = 0
	} else if slices.ContainsFunc(missed, func(name string) bool { return w.replicas[name].acked >= m.copy.MissedOffset }) {
		m.copy.MissedOffset = w.through
	}
	m.copy.InSync, m.copy.Missed = inSync, missed
}

// requestAcks hurries a replica that is online and has acknowledged nothing. Left to itself it does within a second, but with
// a primary at offset zero only after the next ping.
func (m *member) requestAcks(done func(error)) {
	w := &m.writes
	silent := m.leads() && slices.ContainsFunc(m.server.info.Replicas, func(r valkey.Replica) bool { return r.Online && r.Offset == 0 })
	// The first request may come before the stream has begun. One that still loads after a few will take long.
	const mostRequests = 10
	if !silent {
		w.ackRequests = 0
	}
	if w.awaitsAcks = silent && w.ackRequests < mostRequests; !w.awaitsAcks {
		done(nil)
		return
	}
	w.ackRequests++
	effect.Regardless(m.command(Server.RequestAcks))(done) // It only saves time.
}
