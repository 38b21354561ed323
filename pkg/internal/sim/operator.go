package sim

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"valkeeper.dev/valkeeper/pkg/controller/agents"
	"valkeeper.dev/valkeeper/pkg/controller/kube"
	"valkeeper.dev/valkeeper/pkg/internal/reconcile"
	"valkeeper.dev/valkeeper/pkg/plan"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

const (
	lostNodeTimeout = 30 * time.Second
	leaderLease     = 15 * time.Second
	// catchUpLimit is how long the operator waits for its caches to show its own writes.
	catchUpLimit = 2 * time.Second
	callLimit    = 3 * time.Second
	orderLimit   = 10 * time.Second
	slowWork     = 250 * time.Millisecond
)

var errDead = errors.New("the operator has died")

// operator runs the real reconcile, as one process of the operator does with its work queue. It is the reconcile's Runtime
// and its Agents.
type operator struct {
	w    *world
	host *host
	dead bool
	// startedAt is when this process began.
	startedAt instant

	uid     types.UID
	env     *reconcile.Env
	watches []*watch

	// dueAt is when the next reconcile is due, or zero. again is true if one was asked for during the last.
	dueAt          instant
	running, again bool
	failures       int
	wroteAt        instant
	// wrote is the API server's version after this process's last write.
	wrote uint64
}

// watch is the operator's connection to one pod's agent.
type watch struct {
	link
	pod *pod
	uid types.UID
	// agent is the one that it streams reports from, or nil.
	agent *agent
	last  *protocol.Report
}

func startOperator(w *world, h *host) *operator {
	o := &operator{w: w, host: h, startedAt: w.now}
	o.enqueue(0)
	w.every(300*time.Millisecond, o.redial)
	return o
}

func (o *operator) enqueue(wait time.Duration) {
	// A reconcile takes time even when it waits for nothing.
	at := o.w.now + max(wait, o.w.ReconcileTime)
	if o.dead || o.dueAt != 0 && o.dueAt <= at {
		return
	}
	o.dueAt = at
	o.w.after(at-o.w.now, func() {
		if o.dueAt == at {
			o.dueAt = 0
			o.reconcile()
		}
	})
}

func (o *operator) cachesAreBehind() bool {
	k := o.w.kube
	behind := func(shown, latest uint64) bool { return shown < min(latest, o.wrote) }
	return behind(k.cachedResource.version, k.cachedResource.latest) || behind(k.cachedStored.version, k.cachedStored.latest) ||
		behind(k.cachedObjects.version, k.cachedObjects.latest)
}

func (o *operator) reconcile() {
	resource := o.w.kube.cachedResource.value
	switch {
	case o.dead:
		return
	case o.running:
		o.again = true
		return
	case o.cachesAreBehind() && o.w.since(o.wroteAt) < catchUpLimit:
		o.enqueue(catchUpLimit - o.w.since(o.wroteAt))
		return
	case resource.UID != o.uid:
		o.uid, o.watches, o.env = resource.UID, nil, o.newEnv(resource.UID)
	}
	if resource.UID == "" {
		return
	}
	o.running, o.again = true, false
	o.w.stats.Reconciles++
	result := reconcile.Run(context.Background(), o.env, resource)
	o.running = false

	switch err := result.Err(); {
	case err == nil:
		o.failures = 0
	case errors.Is(err, kube.ErrStale):
		o.enqueue(100 * time.Millisecond)
	default:
		o.w.trace("operator", "will try again: ", err.Error())
		o.enqueue(min(20*time.Millisecond<<min(o.failures, 10), 5*time.Second))
		o.failures++
	}
	if result.RequeueAfter > 0 {
		o.enqueue(result.RequeueAfter)
	}
	if o.again {
		o.enqueue(0)
	}
}

func (o *operator) newEnv(uid types.UID) *reconcile.Env {
	client := &apiClient{o: o, k: o.w.kube, uid: uid}
	return &reconcile.Env{
		Runtime: o, Agents: o, Store: client, Workloads: client, Pods: podClient{client}, Effects: client, Reporter: client,
		Grantor: agents.NewGrantor(o.Now()), Cache: reconcile.NewCache(o.Now()), Log: o.w.operatorLog(), LostNodeTimeout: lostNodeTimeout,
		AgentImage: "agent", Certificates: issuer{o.w},
	}
}

// wait lets the world go on while the reconcile is blocked.
func (o *operator) wait(done *bool) { o.w.runUntil(func() bool { return *done || o.dead }) }

func (o *operator) Now() time.Time      { return o.w.timeOn(o.host) }
func (o *operator) NewPassword() string { return o.w.newID() }

func (o *operator) Parallel(n int, job func(int)) {
	first := o.w.rand.IntN(max(n, 1))
	for i := range n {
		job((first + i) % n)
	}
}

// Overlap calls meanwhile from within the work's own waits.
func (o *operator) Overlap(work, meanwhile func()) {
	working := true
	o.w.every(slowWork, func() bool {
		if working && !o.dead {
			meanwhile()
		}
		return working
	})
	work()
	working = false
}

func (o *operator) Connect(targets []agents.Target, _ protocol.Keys) {
	o.watches = slices.DeleteFunc(o.watches, func(w *watch) bool {
		return !slices.ContainsFunc(targets, func(t agents.Target) bool { return t.UID == w.uid })
	})
	for _, target := range targets {
		if o.watchOf(target.Name) == nil {
			o.watches = append(o.watches, &watch{pod: o.w.podByUID[target.UID], uid: target.UID})
		}
	}
}

func (o *operator) watchOf(member string) *watch {
	for _, w := range o.watches {
		if w.pod.name == member {
			return w
		}
	}
	return nil
}

// redial notices connections that have dropped, and opens them again.
func (o *operator) redial() bool {
	for _, w := range o.watches {
		current := w.pod.agent
		if !o.w.connects(o.host, w.pod.node.host) {
			current = nil
		}
		if current == w.agent {
			continue
		}
		w.agent = current
		o.enqueue(0)
		if current != nil && current.told != nil {
			o.watchDelivers(current, current.told)
		}
	}
	return !o.dead
}

// watchDelivers streams a report to the operator, which answers a request for a lease without a reconcile.
func (o *operator) watchDelivers(from *agent, report *protocol.Report) {
	w, to := o.watchOf(from.pod.name), from.pod.node.host
	if o.dead || w == nil || w.agent != from || !o.w.connects(o.host, to) {
		return
	}
	o.w.after(o.w.delay(o.host, to), func() {
		if o.dead || !slices.Contains(o.watches, w) {
			return
		}
		if !report.WantsVouch || !report.SameNews(w.last) {
			o.enqueue(0)
		}
		w.silent, w.last, w.lastWord = false, report, protocol.LastWord{State: report.State, At: o.Now()}
		if grant, due := o.env.Grantor.Grant(report, o.Now()); due {
			call(o.w, o.host, from.pod, grant, time.Second, func(struct{}, error) {})
		}
	})
}

func (o *operator) Poll(context.Context) map[string]agents.Answer {
	answers, done := make(map[string]agents.Answer, len(o.watches)), false
	watches := slices.Clone(o.watches)
	gather(len(watches), func(i int, answered func(struct{})) {
		w := watches[i]
		w.poll(o.w, o.host, w.pod, time.Second, func(report *protocol.Report, err error) {
			w.last = cmp.Or(report, w.last)
			answers[w.pod.name] = agents.Answer{
				Report: report, Last: w.last, Refused: protocol.IsNotListening(err), Exited: w.lastWord.ProvesExit(err, o.Now()),
			}
			answered(struct{}{})
		})
	}, func([]struct{}) { done = true })
	o.wait(&done)
	return answers
}

// ask blocks until a member's agent has answered.
func ask[Body any](o *operator, member string, body Body, timeout time.Duration) error {
	w := o.watchOf(member)
	if o.dead || w == nil {
		return errDead
	}
	o.w.stats.Actions++
	result, done := errDead, false
	call(o.w, o.host, w.pod, body, timeout, func(_ struct{}, err error) { result, done = err, true })
	o.w.reach(stepOrdered, w.pod)
	o.w.oracle.callee = w.pod.node.host
	o.wait(&done)
	o.w.oracle.callee = nil
	return result
}

func (o *operator) Push(_ context.Context, m plan.Member, bundle *protocol.Bundle) error {
	if w := o.watchOf(m.Name); !o.dead && w != nil && w.pod.agent != nil && o.w.connects(o.host, w.pod.node.host) {
		w.pod.offer(bundle)
	}
	return ask(o, m.Name, struct{}{}, callLimit)
}

func (o *operator) Order(_ context.Context, m plan.Member, order protocol.Order) error {
	if order.Succeed != nil {
		return ask(o, m.Name, order, orderLimit)
	}
	return ask(o, m.Name, order, callLimit)
}

// Check finds nothing wrong, since the model takes any option.
func (o *operator) Check(context.Context, plan.Member, protocol.Check) (protocol.CheckResult, error) {
	return protocol.CheckResult{}, nil
}
