package sim

import (
	"context"
	"slices"
	"time"

	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

const (
	commandSize = 50
	// backlog is how many commands a partial sync can make up for.
	backlog      = 400
	replTimeout  = time.Minute
	pingInterval = 10 * time.Second
	redial       = time.Second
)

// replication models a server's side of Valkey's asynchronous replication.
type replication struct {
	s       *server
	primary bool
	// stream is the replication ID. The one before it is valid for a partial sync up to earlierOffset.
	stream, earlierStream string
	earlierOffset         int64
	head                  *command
	hasBacklog            bool
	pingedAt              instant

	upstream protocol.Endpoint
	// source is the connection to the upstream, and replicas are those from others.
	source           *feed
	replicas         []*feed
	dialAt, linkedAt instant
	// lagging counts the faults that keep the replica from applying its stream, and skipping those that make it skip writes.
	lagging, skipping int
	skips             int64
	laggedAt          instant
	// hasHoles is true from a skip until its copy becomes the one that counts.
	hasHoles bool
}

// feed is the connection from a replica to its upstream. Each end notices a silent break only after a timeout.
type feed struct {
	from, to *server
	// syncing is true during a full sync, up to the end of the load.
	syncing bool
	acked   int64
	// heardAt is when the two last exchanged anything, and ackedAt when the replica last acknowledged.
	heardAt, ackedAt instant
	inFlight         bool
}

func (r *replication) resumeFrom(snapshot *file) {
	r.head, r.hasBacklog = snapshot.position, true
	if r.primary {
		r.earlierStream, r.earlierOffset = snapshot.stream, r.head.offset
	} else {
		r.stream = snapshot.stream
	}
}

// propagate runs a command of the server's own, and adds it to the stream.
func (r *replication) propagate(c command) {
	c.offset, c.earlier = r.head.offset+commandSize, r.head
	r.head = &c
	r.s.run(r.head)
	r.feedReplicas()
}

func (r *replication) feedReplicas() {
	w := r.s.w
	for _, f := range r.replicas {
		if !f.inFlight && !f.syncing {
			f.inFlight = true
			w.after(w.delay(f.to.host(), f.from.host())+w.between(0, w.Lag), f.deliver)
		}
	}
}

func (f *feed) works() bool {
	isHeldByBoth := f.to.source == f && slices.Contains(f.from.replicas, f)
	return isHeldByBoth && f.from.responsive() && f.to.responsive() && f.to.w.connects(f.to.host(), f.from.host())
}

func (f *feed) deliver() {
	f.inFlight = false
	if f.syncing || !f.works() {
		return
	}
	replica, now := f.to, f.to.w.now
	if replica.lagging == 0 && !replica.paused() && replica.head.offset < f.from.head.offset {
		replica.apply(f.from.head)
		replica.feedReplicas()
	}
	f.acked, f.ackedAt, f.heardAt, replica.linkedAt = replica.head.offset, now, now, now
}

func (r *replication) apply(c *command) {
	if c.earlier != nil && c.earlier.offset > r.head.offset {
		r.apply(c.earlier)
	}
	r.head = c
	if c.id != 0 && r.skipping > 0 {
		r.skips, r.hasHoles = r.skips+1, true
		return
	}
	r.s.run(c)
}

func (r *replication) hasLaggingReplica() bool {
	return r.primary && slices.ContainsFunc(r.replicas, func(f *feed) bool { return f.acked != r.head.offset })
}

// close closes the connection at one end. The other end notices at once only if the network lets it.
func (f *feed) close(at *server) {
	isHeard := at.w.connects(f.to.host(), f.from.host())
	if at == f.from || isHeard {
		f.from.replicas = slices.DeleteFunc(slices.Clone(f.from.replicas), func(other *feed) bool { return other == f })
	}
	if (at == f.to || isHeard) && f.to.source == f {
		f.to.source = nil
	}
}

func (r *replication) closeLinks() {
	if r.source != nil {
		r.source.close(r.s)
	}
	r.closeReplicas()
}

func (r *replication) closeReplicas() {
	for _, f := range r.replicas {
		f.close(r.s)
	}
}

// isBroken reports whether one end finds out now that the connection is dead.
func (f *feed) isBroken() bool {
	w := f.to.w
	halfClosed := f.to.source != f || !slices.Contains(f.from.replicas, f)
	isReset := w.path(f.to.host(), f.from.host()).rejects > 0 || halfClosed && w.connects(f.to.host(), f.from.host())
	return isReset || w.since(f.heardAt) > replTimeout
}

func (r *replication) syncReplication() {
	w := r.s.w
	for _, f := range r.replicas {
		if f.isBroken() {
			f.close(r.s)
		}
	}
	if r.primary && len(r.replicas) > 0 && !r.s.paused() && w.since(r.pingedAt) > pingInterval {
		r.pingedAt = w.now
		r.propagate(command{})
	}
	switch f := r.source; {
	case r.primary:
	case f == nil:
		if w.now >= r.dialAt {
			r.dial()
		}
	case f.isBroken():
		f.close(r.s)
	case f.syncing && f.works():
		f.heardAt = w.now
	case !f.inFlight:
		f.deliver()
	}
}

func (r *replication) dial() {
	w := r.s.w
	r.dialAt = w.now + redial
	up := w.serverAt(r.upstream.Host, r.s.host())
	if up == nil || up == r.s || up.tls != r.s.tls || r.s.loading || !up.gates.Open || up.loading || !up.primary && !up.linkUp() {
		return
	}
	f := &feed{from: up, to: r.s, heardAt: w.now, ackedAt: w.now}
	r.source, up.replicas = f, append(slices.Clip(up.replicas), f)

	own := r.head.offset
	sharesHistory := r.stream == up.stream || r.stream == up.earlierStream && own <= up.earlierOffset
	if up.hasBacklog && sharesHistory && own <= up.head.offset && up.head.offset-own < backlog*commandSize {
		if r.stream != up.stream {
			r.earlierStream, r.earlierOffset, r.stream = r.stream, own, up.stream
			r.closeReplicas()
		}
		r.s.disk.wasScaledIn = false
		if r.s.syncedAt = w.now; !r.s.gates.Open {
			r.s.disk.freshSyncAt = w.now
		}
		f.deliver()
		return
	}
	if !up.hasBacklog {
		up.hasBacklog, up.stream, up.earlierStream = true, w.newID(), ""
	}
	f.syncing = true
	snapshot := up.snapshot()
	w.trace(r.s.pod.name, "begins a full sync from ", up.pod.name)
	w.reach(stepSyncing, r.s.pod)
	w.after(w.transferTime(up.data.count() > 0), func() { r.load(f, snapshot) })
}

// load replaces the data with a snapshot that has arrived whole.
func (r *replication) load(f *feed, snapshot *file) {
	s, w := r.s, r.s.w
	if !f.works() {
		f.close(s)
		return
	}
	// A server that Sentinel has promoted may never be confirmed. The real primary then still has what this replica gives up.
	staysElsewhere := (f.from.gates.Fenced || f.from.paused()) && slices.ContainsFunc(w.servers, func(other *server) bool {
		return other != s && other.primary && other.data.includes(&s.data)
	})
	// A member that was cut off may sync from a replica, while the shard's primary goes on.
	isChained := !f.from.primary && f.from.linkUp()
	if !isChained && !staysElsewhere && !snapshot.data.includes(&s.data) {
		w.oracle.judgeSuccessor(f.from)
	}
	if r.s.pod.claim != nil {
		snapshot.writtenAt = s.clock()
		s.disk.replace(&s.disk.snapshot, snapshot)
	}
	s.data, s.loading, s.saving, s.disk.freshSyncAt = snapshot.data, true, false, w.now
	s.rewrite++
	s.rewriting = s.aofOn
	r.stream, r.earlierStream, r.head, r.hasBacklog = snapshot.stream, "", snapshot.position, true
	r.closeReplicas()
	w.oracle.copiesGone(byProduct, s.pod)
	w.after(w.transferTime(snapshot.data.count() > 0), func() {
		s.loading, f.syncing, s.syncedAt, s.disk.freshSyncAt = false, false, w.now, w.now
		s.disk.wasScaledIn = false
		if s.alive {
			_ = s.RewriteAOF(context.Background())
			f.deliver()
		}
	})
}

func (r *replication) linkUp() bool { return r.source != nil && !r.source.syncing }

func (r *replication) describeReplication(info *valkey.Info) {
	info.Primary, info.Stream, info.Offset, info.Skips = r.primary, r.stream, r.head.offset, r.skips
	if !r.primary {
		info.Upstream, info.LinkUp, info.Syncing = r.upstream, r.linkUp(), r.source != nil && r.source.syncing
	}
	for _, f := range r.replicas {
		info.Replicas = append(info.Replicas, valkey.Replica{
			Endpoint: endpointOf(f.to.pod.name), Online: !f.syncing || f.to.loading, Offset: f.acked,
			Lag: r.s.w.since(f.ackedAt).Truncate(time.Second),
		})
	}
}

// endpointOf returns a member's address. In the model, the IP of its Service is its name.
func endpointOf(member string) protocol.Endpoint {
	return protocol.Endpoint{Host: member, Port: protocol.ServerPort}
}

func (r *replication) Follow(_ context.Context, upstream protocol.Endpoint) error {
	if r.s.loading {
		return errLoading
	}
	r.follow(upstream)
	return nil
}

func (r *replication) follow(upstream protocol.Endpoint) {
	if !r.primary && r.upstream == upstream {
		return
	}
	if r.source != nil {
		r.source.close(r.s)
	}
	r.primary, r.upstream, r.dialAt = false, upstream, 0
	r.s.w.after(r.s.w.latency, func() {
		if r.s.responsive() {
			r.syncReplication()
		}
	})
}

func (r *replication) Lead(context.Context) error {
	if r.s.loading {
		return errLoading
	}
	r.lead()
	return nil
}

func (r *replication) lead() {
	if r.primary {
		return
	}
	r.closeLinks()
	r.primary, r.earlierStream, r.earlierOffset, r.stream = true, r.stream, r.head.offset, r.s.w.newID()
	r.s.w.trace(r.s.pod.name, "its server is a primary")
	r.s.promotedAt, r.s.wasElected, r.hasHoles = r.s.w.now, false, false
	r.s.consulted = r.s.pod.agent.answered
	r.s.w.oracle.promoted(r.s)
	r.s.w.reach(stepPromoted, r.s.pod)
}

func (r *replication) RequestAcks(context.Context) error {
	if r.primary {
		r.propagate(command{})
	}
	return nil
}
