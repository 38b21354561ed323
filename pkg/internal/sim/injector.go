package sim

import (
	"math/rand/v2"
	"slices"
	"time"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

const (
	// stepWait is how long a fault waits for its step, before it strikes all the same.
	stepWait = 8 * time.Second
	// lastFaultsEnd bounds the wait for the faults that still last after the last has begun.
	lastFaultsEnd = 25 * time.Second
)

// injector plays a history's faults.
type injector struct {
	w     *world
	kinds map[string]*Kind
	// armed wait for a step, and lasting have not ended.
	armed   []*Fault
	lasting []*func()
	// otherFaultAt is when a fault that may rightly cost a busy primary its role last began or ended. lastingOthers counts those that last.
	otherFaultAt  instant
	lastingOthers int
	// lastFaultAt is when a fault of any kind last began or ended, and priorFaultAt the time before.
	lastFaultAt, priorFaultAt instant
	// roles holds the members' parts as the episode began.
	roles map[string]Target
	// lastHit is the member that the last fault hit.
	lastHit string
	// hasDestroyed is true once a node or a volume is gone for good.
	hasDestroyed bool
	// storageCameOrWent is true once an edit of this episode has added or removed the storage.
	storageCameOrWent bool
	// putBack holds ways to restore the state as it was earlier.
	putBack []func()
}

func newInjector(w *world) *injector {
	in := &injector{w: w, kinds: map[string]*Kind{}, otherFaultAt: never}
	for _, kind := range Kinds {
		in.kinds[kind.Name] = kind
	}
	return in
}

// strike is one fault as it happens.
type strike struct {
	w *world
	*rand.Rand
	kind  *Kind
	pod   *pod
	lasts time.Duration
}

// play plays the first episode of the faults, and the rest once the instance has recovered.
func (in *injector) play(faults []Fault, then func()) {
	w := in.w
	if len(faults) == 0 {
		then()
		return
	}
	count := 1
	for count < len(faults) && !faults[count].Fresh {
		count++
	}
	in.noteRoles()
	in.storageCameOrWent = false
	w.oracle.unawareVoters, w.oracle.aofWasSwitched, w.oracle.clocksMisled = nil, false, false
	at, end := time.Duration(0), time.Duration(0)
	for i := range faults[:count] {
		f := &faults[i]
		at += f.After
		end = max(end, at+f.Lasts)
		w.after(at, func() { in.arm(f) })
	}
	w.after(min(end, at+lastFaultsEnd)+time.Second, func() {
		in.armed = nil
		for _, undo := range slices.Clone(in.lasting) {
			(*undo)()
		}
		w.trace("faults", "end")
		w.awaitReady(func() { in.play(faults[count:], then) })
	})
}

func (in *injector) noteRoles() {
	in.roles = map[string]Target{}
	hasHeir := map[*statefulSet]bool{}
	for _, p := range sorted(in.w.kube.pods) {
		in.w.trace(p.name, "runs on ", p.node.name, " ", string(p.role))
		if p.role == api.RolePrimary {
			in.roles[p.name] = theIncumbent
		} else if p.role == api.RoleReplica && !hasHeir[p.set] {
			in.roles[p.name], hasHeir[p.set] = theHeir, true
		}
	}
}

func (in *injector) arm(f *Fault) {
	in.w.stats.Begun++
	if f.Step == "" {
		in.strike(f, in.w.kube.pods[in.lastHit])
		return
	}
	in.armed = append(in.armed, f)
	in.w.after(stepWait, func() {
		if in.disarm(func(other *Fault) bool { return other == f }) != nil {
			in.strike(f, nil)
		}
	})
}

func (in *injector) disarm(matches func(*Fault) bool) *Fault {
	i := slices.IndexFunc(in.armed, matches)
	if i < 0 {
		return nil
	}
	f := in.armed[i]
	in.armed = slices.Delete(in.armed, i, i+1)
	return f
}

// reach tells the injector that a pod has taken a step. A fault that waits for it strikes before anything else happens.
func (w *world) reach(step Step, actor *pod) {
	if f := w.injector.disarm(func(f *Fault) bool { return f.Step == step }); f != nil {
		w.after(0, func() {
			w.trace("fault", "as ", string(step), ":")
			w.injector.strike(f, actor)
		})
	}
}

func (in *injector) strike(f *Fault, actor *pod) {
	s := &strike{w: in.w, kind: in.kinds[f.Kind], Rand: rand.New(rand.NewPCG(f.Choice, 2)), lasts: f.Lasts}
	s.pod = in.choose(f, actor, s.Rand)
	if s.pod == nil || !s.kind.strike(s) {
		return
	}
	in.lastHit = s.pod.name
	s.countAsOther(0)
	in.w.stats.Faults++
	in.w.stats.count("fault: " + f.Kind)
}

// choose returns a pod that has a node, of the wanted part if there is one.
func (in *injector) choose(f *Fault, actor *pod, r *rand.Rand) *pod {
	pods := slices.DeleteFunc(sorted(in.w.kube.pods), func(p *pod) bool { return p.node == nil })
	shard := f.Shard % max(in.w.kube.spec().ShardCount(), 1)
	if actor != nil && f.Step != "" {
		shard = actor.set.shard
	}
	fitting := slices.DeleteFunc(slices.Clone(pods), func(p *pod) bool {
		isPrimary := p.server != nil && p.server.alive && p.server.primary
		switch f.Target {
		case theActor:
			return p != actor
		case theIncumbent, theHeir:
			return p.set.shard != shard || in.roles[p.name] != f.Target
		case aSentinel:
			return !p.isSentinel()
		default:
			return p.isSentinel() || p.set.shard != shard || isPrimary != (f.Target == aPrimary)
		}
	})
	switch {
	case len(fitting) > 0:
		return oneOf(r, fitting...)
	case len(pods) > 0:
		return oneOf(r, pods...)
	}
	return nil
}

// tell traces what the fault does.
func (s *strike) tell(what string) {
	s.w.trace("FAULT", what)
}

// until traces a fault that lasts, and ends it in time.
func (s *strike) until(what string, undo func()) bool {
	s.tell(what)
	in := s.w.injector
	end := new(func())
	*end = func() {
		if i := slices.Index(in.lasting, end); i >= 0 {
			in.lasting = slices.Delete(in.lasting, i, i+1)
			s.w.trace("over", what)
			s.countAsOther(-1)
			undo()
		}
	}
	s.countAsOther(1)
	in.lasting = append(in.lasting, end)
	s.w.after(s.lasts, *end)
	return true
}

func (s *strike) countAsOther(lasting int) {
	in := s.w.injector
	in.lastFaultAt, in.priorFaultAt = s.w.now, in.lastFaultAt
	if !sparesBusyPrimary[s.kind.Name] {
		in.otherFaultAt, in.lastingOthers = s.w.now, in.lastingOthers+lasting
	}
}

// troubling marks hosts as having a fault, and returns the function that ends that.
func (s *strike) troubling(hosts ...*host) func() {
	mark := func(change int) {
		for _, h := range hosts {
			h.troubles, h.troubledAt = h.troubles+change, s.w.now
		}
	}
	mark(1)
	return func() { mark(-1) }
}
