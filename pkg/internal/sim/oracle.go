package sim

import (
	"fmt"
	"slices"
	"time"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/slots"
)

// The promises that a Violation names.
const (
	oneWriter           = "one writer"
	noWriteLost         = "no acknowledged write is lost"
	onlyCopyKept        = "the only copy is kept"
	busyKeepsRole       = "a busy primary keeps its role"
	handsOver           = "a stopping primary hands over"
	movesKeepCopies     = "slots move only to a whole shard"
	availableIsTrue     = "Available means writable"
	readyIsTrue         = "Ready is true"
	neverWaitsInSilence = "Ready or usefully Stalled"
	quietAtRest         = "quiet at rest"
	closedUntilReady    = "Services open after the finalizer"
	deletionEnds        = "deletion ends"
	stagesOverlap       = "pods are at most a stage apart"
)

const (
	clientTick = 150 * time.Millisecond
	// unwritableLimit is how long the status may lag behind a shard that takes no writes.
	unwritableLimit = 15 * time.Second
)

// oracle plays the clients, and judges what becomes of their writes. It knows writes, processes, files and faults. It never
// reads a term, or anything else that the product believes, or it would share the product's mistakes.
type oracle struct {
	w *world
	// acks holds, by key, the acknowledged writes that are not known to be lost, oldest first.
	acks [keys][]ack
	// latest is each key's value after its last acknowledged write.
	latest [keys]*value
	lastID int
	turn   int

	// acceptedAt is when a person last accepted the loss of data.
	acceptedAt instant
	// runsOn are the pods that were deleted by force while they ran.
	runsOn []*pod
	// writableAt is when the status last was right, or had an excuse, in saying that the instance is Available.
	writableAt instant
	// callee is the host of the agent that the operator is waiting for, if any.
	callee *host

	// clocksMisled is true once a shard has had a promotion that seemed to come before the one before it.
	clocksMisled   bool
	lastPromotion  map[int]promotion
	aofWasSwitched bool
	lastRivals     map[int]rivals
	unawareVoters  []unawareVoter
	// fedAt holds when each member last was a primary, or had all that its primary had.
	fedAt map[string]instant

	stopped   bool
	violation *Violation
}

// ack is an acknowledged write.
type ack struct {
	key, id int
	at      instant
	by      *server
	// witnessed is true if the primary could then have told a witness who was behind.
	witnessed bool
	// wasMoved is true once its key has come to that primary from another shard.
	wasMoved bool
}

func newOracle(w *world) *oracle {
	o := &oracle{w: w, acceptedAt: never, lastPromotion: map[int]promotion{}, lastRivals: map[int]rivals{}, fedAt: map[string]instant{}}
	w.every(clientTick, o.tick)
	return o
}

func (o *oracle) fail(promise, format string, args ...any) {
	if o.violation == nil {
		o.violation, o.w.halted = &Violation{promise, fmt.Sprintf(format, args...)}, true
		for _, s := range o.w.servers {
			if s.clusterNode != nil {
				o.w.trace(s.pod.name, "sees ", s.describeNodes())
			}
		}
		o.w.trace("BROKEN", o.violation.String())
	}
}

// allow counts an outcome that docs/failures.md allows, by its name there.
func (o *oracle) allow(limit, what string) {
	o.w.stats.count("allowed: " + limit)
	o.w.trace("oracle", what, " (allowed: ", limit, ")")
}

func (o *oracle) keyCount() int {
	if o.w.Arch == api.ArchCluster {
		return keys
	}
	return 1
}

func (o *oracle) tick() bool {
	o.turn++
	for _, s := range o.w.servers {
		o.offerWrites(s)
		if s.primary || s.linkUp() && s.source.works() && s.lagging == 0 {
			o.fedAt[s.pod.name] = o.w.now
		}
	}
	o.checkAvailable()
	return true
}

// offerWrites has a client write to a server, from its own node. Clients come only once the Services have been opened.
func (o *oracle) offerWrites(s *server) {
	if o.stopped || !s.primary || o.lastID == 0 && !o.w.kube.servicesOpen {
		return
	}
	for i := range o.keyCount() {
		if key := (o.turn + i) % o.keyCount(); s.acknowledges(key) {
			o.write(s, key)
			return
		}
	}
}

func (o *oracle) write(s *server, key int) {
	for _, other := range o.w.servers {
		if other != s && other.primary && other.acknowledges(key) {
			o.judgeRivals(s, other)
		}
	}
	o.judgeSuccessor(s)
	o.lastID++
	o.w.stats.Writes++
	s.propagate(command{key: key, id: o.lastID})
	o.acks[key] = append(o.acks[key], ack{key: key, id: o.lastID, at: o.w.now, by: s, witnessed: o.hasWitness(s)})
	o.latest[key] = s.data[key]
}

// moved notes that a key's writes are now another primary's, whose replicas have yet to get them.
func (o *oracle) moved(key int, to *server) {
	for i := range o.acks[key] {
		a := &o.acks[key][i]
		a.at, a.by, a.witnessed, a.wasMoved = o.w.now, to, false, true
	}
}

// owns reports whether a server's copy of a key is the one that counts, if the server is a primary.
func owns(s *server, key int) bool {
	return s.clusterNode == nil || s.self.slots.Contains(slotOf(key))
}

// judgeSuccessor is called when a server's copy becomes the one that counts. Every acknowledged write that it lacks is lost.
func (o *oracle) judgeSuccessor(s *server) {
	if s == nil || o.stopped {
		return
	}
	var lost []ack
	for key := range o.keyCount() {
		has, latest := s.data[key], o.latest[key]
		if has.len() == latest.len() && (has == nil || has.id == latest.id) || !owns(s, key) {
			continue
		}
		acks := o.acks[key]
		for i := len(acks) - 1; i >= 0; i-- {
			if has = has.from(acks[i].id); has == nil || has.id != acks[i].id {
				lost = append(lost, acks[i])
				acks = slices.Delete(acks, i, i+1)
			}
		}
		o.acks[key], o.latest[key] = acks, s.data[key]
	}
	if len(lost) > 0 {
		slices.SortFunc(lost, func(a, b ack) int { return a.id - b.id })
		o.judgeLoss(s, lost)
	}
}

// copiesGone is called when a process or a file has gone. The latest writes that no other copy has are lost with it.
func (o *oracle) copiesGone(why cause, of *pod) {
	var lost []ack
	for key := range o.keyCount() {
		for acks := o.acks[key]; len(acks) > 0 && !o.isHeld(acks[len(acks)-1]); acks = o.acks[key] {
			lost, o.acks[key] = append(lost, acks[len(acks)-1]), acks[:len(acks)-1]
		}
	}
	if len(lost) > 0 && !o.stopped {
		o.judgeDestruction(why, of, lost)
	}
}

// isHeld reports whether any process or file has a write.
func (o *oracle) isHeld(a ack) bool {
	for _, s := range o.w.servers {
		if s.data[a.key].has(a.id) {
			return true
		}
	}
	for _, c := range o.w.kube.claims {
		if c.disk.holds(a.key, a.id) && !c.node.lost {
			return true
		}
	}
	return false
}

// isWhole reports whether every member of a set runs, and has all that its primary has.
func (o *oracle) isWhole(set *statefulSet) bool { return o.flawOf(set) == "" }

func (o *oracle) flawOf(set *statefulSet) string {
	var primary *server
	var members []*pod
	for _, p := range sorted(o.w.kube.pods) {
		if p.set != set {
			continue
		}

		if p.agent == nil || p.terminating || p.stamp != set.Template || !set.sentinel && (p.server == nil || !p.server.responsive()) {
			return p.name + " does not run as it should"
		}
		if members = append(members, p); !set.sentinel && p.server.primary {
			primary = p.server
		}
	}
	switch {
	case len(members) != set.Replicas:
		return set.Name + " lacks a pod"
	case set.sentinel:
		return ""
	case primary == nil:
		return set.Name + " has no primary"
	}
	for _, p := range members {
		s := p.server
		isFed := s.linkUp() && s.source.from == primary && s.source.works() && s.lagging == 0 && !s.hasHoles
		if !s.gates.Open || s != primary && !isFed {
			return p.name + " is not in sync"
		}
		if (p.role == api.RolePrimary) != (s == primary) {
			return p.name + " has the wrong role label"
		}
	}
	return ""
}

// flaw says how the instance is not as Ready promises, or "".
func (o *oracle) flaw() string {
	k := o.w.kube
	shards := 0
	for _, set := range sorted(k.sets) {
		if flaw := o.flawOf(set); flaw != "" {
			return flaw
		}
		if set.sentinel {
			continue
		}
		shards++
		if set.Replicas != k.spec().ShardSize() {
			return set.Name + " has the wrong size"
		}
	}
	switch {
	case o.w.unfinishedChange() != "":
		return o.w.unfinishedChange()
	case shards != k.spec().ShardCount():
		return "the number of shards is wrong"
	case !k.servicesOpen || !k.resource.HasFinalizer:
		return "it lacks its Services or its finalizer"
	case !o.isWritable():
		return "a key cannot be written"
	}
	return o.unownedSlots()
}

func (o *oracle) unownedSlots() string {
	free := slots.All()
	for _, s := range o.w.servers {
		if s.clusterNode == nil {
			return ""
		}
		free = free.Without(s.self.slots)
	}
	if len(free) > 0 {
		return "no server has slots " + free.String()
	}
	return ""
}

func (o *oracle) isWritable() bool {
	for key := range o.keyCount() {
		if !slices.ContainsFunc(o.w.servers, func(s *server) bool { return s.acknowledges(key) }) {
			return false
		}
	}
	return true
}

// checkAvailable goes by a status that an undisturbed operator has had time to correct. A busy primary counts as available.
func (o *oracle) checkAvailable() {
	w := o.w
	available, _ := w.condition(api.ConditionAvailable)
	isDisturbed := w.operator.host.troubles+w.kube.control.troubles > 0
	if o.callee != nil && !w.connects(w.operator.host, o.callee) {
		o.writableAt += clientTick // The status waits for the call to time out.
	}
	isBusy := slices.ContainsFunc(w.servers, func(s *server) bool { return s.primary && s.busy != nil })
	switch {
	case !available || isDisturbed || isBusy || o.stopped || o.isWritable():
		o.writableAt = w.now
	case w.since(o.writableAt) > unwritableLimit+w.Timeout:
		o.fail(availableIsTrue, "a key has not been writable for %s", w.since(o.writableAt))
	}
}

func (o *oracle) servicesChanged() {
	if k := o.w.kube; k.servicesOpen && !k.resource.HasFinalizer {
		o.fail(closedUntilReady, "they are open without it")
	}
}
