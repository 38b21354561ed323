package sim

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/internal/agent/effect"
	"valkeeper.dev/valkeeper/pkg/internal/agent/membercore"
	"valkeeper.dev/valkeeper/pkg/plan"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/spec"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

const (
	gracePeriod = 30 * time.Second
	// forcedGrace is what a kubelet gives a pod whose object is gone.
	forcedGrace = 2 * time.Second
	badImage    = "nosuch:9.1"
)

// pod models a pod: its object in the API server, and what the kubelet runs for it. The second can outlive the first.
type pod struct {
	// crashedAt is when a fault last ended its server, or zero.
	crashedAt instant

	w    *world
	name string
	set  *statefulSet

	// The object.
	uid                         types.UID
	created                     time.Time
	stamp                       spec.Stamp
	image                       string
	node                        *node
	claim                       *claim
	role                        api.Role
	term                        int64
	wantsPromotion, terminating bool
	grace                       time.Duration
	// status is what the kubelet last reported.
	status podStatus
	// deletion is who deleted it, and when.
	deletion deletion

	// What runs.
	agent    *agent
	server   *server
	sentinel *sentinel
	actual   podStatus
	// startAt is when the kubelet may start the container, or zero until it has heard of the pod.
	startAt  instant
	restarts int
	endedAt  instant
	// killAt is the end of the grace period, or zero until the kubelet has heard of the deletion.
	killAt instant

	// What outlives a container.
	disk           *disk
	bundle         *protocol.Bundle
	sentinelMemory func() valkey.SentinelMemory
	// wasCurrent is true once it has taken the latest bundle while it was known to run.
	wasCurrent bool
}

type podStatus struct {
	hasIP, running, hasRun, ready bool
	trouble                       string
}

type deletion struct {
	by cause
	at instant
	// wasSafe is true if the shard then had replicas, all in sync.
	wasSafe bool
	// wasReady is true if the whole instance was, and said so.
	wasReady bool
}

func (p *pod) isSentinel() bool { return p.set.sentinel }

// exists reports whether the API server has the pod's object.
func (p *pod) exists() bool { return p.w.kube.pods[p.name] == p }

// stopCause says who is to answer for a server that exits on SIGTERM.
func (p *pod) stopCause() cause {
	if p.killAt == 0 {
		return byProduct
	}
	return p.deletion.by
}

func (p *pod) describe() plan.Pod {
	described := plan.Pod{
		UID: p.uid, Stamp: p.stamp, Created: p.created, Role: p.role, Terminating: p.terminating, WantsPromotion: p.wantsPromotion,
		Running: p.status.running, HasRun: p.status.hasRun, Ready: p.status.ready, Trouble: p.status.trouble,
	}
	described.Unschedulable = p.node == nil && p.status.trouble != ""
	if p.status.hasIP {
		described.IP = p.name
	}
	if !p.status.hasRun {
		described.Holdup = "its pod has not started"
	}
	if p.node != nil {
		described.Node = plan.Node{Name: p.node.name, Cordoned: p.node.cordoned, SilentSince: p.node.silentSince, Gone: p.node.gone}
		described.Ready = described.Ready && p.node.silentSince.IsZero()
	}
	return described
}

// syncKubelet is the kubelet's loop for one pod. Without the API server it goes on with what it last heard.
func (p *pod) syncKubelet() {
	w, informed := p.w, p.node.reachesAPI()
	if p.node.off {
		return
	}
	if informed && p.killAt == 0 && (p.terminating || !p.exists()) {
		p.killAt = w.now + p.grace
		if p.agent != nil {
			p.agent.step(effect.Terminate{})
			w.reach(stepTerminating, p)
		}
	}
	switch {
	case p.killAt != 0:
		p.finishDeletion(informed)
	case p.startAt == 0 && informed:
		p.startAt = w.now + w.between(200*time.Millisecond, 1500*time.Millisecond)
	case p.startAt != 0 && w.now >= p.startAt && p.agent == nil:
		p.startContainer(informed)
	}
	if informed && p.status != p.actual && p.exists() {
		p.status = p.actual
		w.kube.objectsChanged()
	}
}

func (p *pod) finishDeletion(informed bool) {
	if !p.exists() && informed {
		p.killAt = min(p.killAt, p.w.now+forcedGrace)
	}
	if p.agent != nil && p.w.now >= p.killAt {
		p.kill()
	}
	if p.agent != nil || !informed {
		return
	}
	p.node.pods = slices.DeleteFunc(slices.Clone(p.node.pods), func(other *pod) bool { return other == p })
	p.w.kube.removePod(p)
	p.w.oracle.copiesGone(p.deletion.by, p)
}

func (p *pod) startContainer(informed bool) {
	if p.image == badImage {
		p.actual.trouble = "container valkey cannot start (ErrImagePull)"
		return
	}
	if informed {
		p.offer(p.w.kube.mounted)
	}
	// A volume is mounted for one pod at a time.
	isInUse := slices.ContainsFunc(p.node.pods, func(other *pod) bool { return other != p && other.disk == p.disk })
	if p.bundle == nil || isInUse {
		return
	}
	p.actual = podStatus{hasIP: true, running: true, hasRun: true}
	p.server = nil
	startAgent(p.w, p)
}

// offer gives the pod a bundle, by push or by mount.
func (p *pod) offer(bundle *protocol.Bundle) {
	if bundle == nil || p.bundle != nil && p.bundle.Generation >= bundle.Generation {
		return
	}
	storage := protocol.InMemory
	if p.claim != nil {
		storage = protocol.OnVolume
	}
	bundle = withModelAddresses(bundle).ForPod(storage)
	p.bundle = bundle
	if p.agent != nil {
		p.agent.step(effect.BundleChanged{Bundle: bundle})
	}
	if stored := p.w.kube.stored.Config.Bundle; stored != nil && p.status.hasRun {
		p.wasCurrent = p.wasCurrent || stored.Generation == bundle.Generation
	}
	p.w.oracle.checkPeersAgree(p)
}

func (p *pod) setReady(ready bool) { p.actual.ready = ready }

func (p *pod) stopSentinel() {
	if p.sentinel != nil {
		p.sentinel.alive, p.sentinel = false, nil
	}
}

// kill ends the container at once.
func (p *pod) kill() {
	if p.agent != nil {
		p.containerEnded(errReset)
	}
}

func (p *pod) containerEnded(err error) {
	w, ended := p.w, p.agent
	p.agent, p.actual.running, p.actual.ready = nil, false, false
	p.stopSentinel()
	if p.server != nil {
		p.server.end(byFault, membercore.StartFailure{})
	}
	if !p.node.off {
		for _, c := range ended.calls {
			w.after(w.latency, func() { c.fail(errReset) })
		}
	}
	if err != nil {
		p.actual.trouble = "container valkey ended (Error)"
	}
	// The kubelet's back-off, but with a lower cap.
	p.startAt = w.now + w.between(100*time.Millisecond, time.Second) + time.Duration(min(p.restarts, 3))*w.between(0, 4*time.Second)
	p.restarts, p.endedAt = p.restarts+1, w.now
}
