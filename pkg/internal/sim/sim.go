// Package sim is a deterministic simulator. It runs the real reconcile and the real cores of the agents in one goroutine, on
// a virtual clock, against models of Valkey, Sentinel, the network and Kubernetes. A seed replays exactly.
//
// A History says what goes wrong. The oracle judges the outcome by the IDs of the writes that clients had acknowledged.
// docs/simulator.md says how to use it, and what it leaves out.
package sim

import (
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

const (
	// recoveryLimit is how long an instance may take to become Ready once faults have ended, on top of the time to copy data.
	recoveryLimit = 4 * time.Minute
	// stallPatience is how long a person lets the instance try, before following the advice of a stall.
	stallPatience = 45 * time.Second
	restWindow    = 6 * time.Second
)

// Run plays a history, and returns what it saw and the first promise that broke, if any.
func Run(h History) (Stats, *Violation) { return run(h, nil) }

func run(h History, lines *[]string) (Stats, *Violation) {
	w := newWorld(h, nil)
	w.stats.Histories = 1
	w.kube.create(h.spec())
	// The steps are events, since the reconcile may be blocked in the middle of the clock's loop.
	w.awaitReady(func() {
		w.lines = lines
		w.injector.play(h.Faults, func() {
			w.awaitRest(func() { w.deleteInstance(func() { w.halted = true }) })
		})
	})
	w.runUntil(func() bool { return false })
	return w.stats, w.oracle.violation
}

func (w *world) condition(kind string) (holds bool, reason string) {
	r := &w.kube.resource
	c := meta.FindStatusCondition(r.Status.Conditions, kind)
	if c == nil || r.Status.ObservedGeneration != r.Generation || r.UID == "" || r.Deleting {
		return false, ""
	}
	return c.Status == "True", c.Reason
}

func (w *world) patience() time.Duration { return recoveryLimit + 40*w.Transfer }

// awaitReady goes on once the instance is Ready and truly whole. Meanwhile a person follows the advice of a stall that lasts.
func (w *world) awaitReady(then func()) {
	deadline, adviceAt := w.now+w.patience(), w.now+stallPatience
	w.every(250*time.Millisecond, func() bool {
		ready, _ := w.condition(api.ConditionReady)
		stalled, reason := w.condition(api.ConditionStalled)
		switch {
		case ready && w.oracle.flaw() == "":
			then()
			return false
		case w.now > deadline && ready:
			w.oracle.fail(readyIsTrue, "%s", w.oracle.flaw())
		case w.now > deadline:
			w.oracle.fail(neverWaitsInSilence, "it stays %s: %s", w.kube.resource.Status.Phase, w.kube.resource.Status.Message)
		case w.now < adviceAt:
		case stalled && w.injector.followAdvice(reason), w.kube.resource.UID == "" && w.injector.taintLostNode():
			deadline, adviceAt = w.now+w.patience(), w.now+stallPatience
		}
		return true
	})
}

// awaitRest goes on once the product has done nothing for a while. A cluster may first spread its primaries.
func (w *world) awaitRest(then func()) {
	deadline, actions := w.now+w.patience(), w.stats.Actions
	w.every(restWindow, func() bool {
		ready, _ := w.condition(api.ConditionReady)
		atRest := ready && w.stats.Actions == actions && w.oracle.flaw() == ""
		actions = w.stats.Actions
		if atRest {
			w.stats.count("at rest")
			then()
		} else if w.now > deadline {
			w.oracle.fail(quietAtRest, "it goes on acting: %s %s", w.kube.resource.Status.Message, w.oracle.flaw())
		}
		return !atRest
	})
}

func (w *world) deleteInstance(then func()) {
	k, deadline := w.kube, w.now+w.patience()
	k.resource.Deleting = true
	k.resourceChanged()
	k.collectGarbage()
	w.oracle.stopped = true
	w.every(250*time.Millisecond, func() bool {
		if k.resource.UID == "" {
			then()
		} else if w.now > deadline {
			w.oracle.fail(deletionEnds, "the finalizer stays")
		}
		return k.resource.UID != ""
	})
}
