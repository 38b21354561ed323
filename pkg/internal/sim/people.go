package sim

import (
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/spec"
)

// This file holds the kinds of Fault that are a person's doing. They need the API server.

func (s *strike) hasAPI() bool {
	k := s.w.kube
	return !k.control.off && k.resource.UID != "" && !k.resource.Deleting
}

func deletePod(s *strike) bool {
	if !s.hasAPI() || s.pod.terminating {
		return false
	}
	s.tell(s.pod.name + " is deleted")
	s.w.kube.deletePod(s.pod, byUser, false)
	return true
}

func forceDeletePod(s *strike) bool {
	if !s.hasAPI() {
		return false
	}
	s.tell(s.pod.name + " is deleted by force")
	s.pod.deletion.by = byFault
	s.w.kube.deletePod(s.pod, byFault, true)
	if s.pod.agent != nil {
		s.w.oracle.runsOn = append(s.w.oracle.runsOn, s.pod)
	}
	return true
}

func deleteEveryPod(s *strike) bool {
	if !s.hasAPI() {
		return false
	}
	s.tell("every pod is deleted")
	for _, p := range sorted(s.w.kube.pods) {
		s.w.kube.deletePod(p, byUser, false)
	}
	return true
}

func deleteClaim(s *strike) bool {
	if !s.hasAPI() || s.pod.claim == nil || s.pod.claim.Terminating {
		return false
	}
	s.tell("the claim of " + s.pod.name + " is deleted")
	s.w.injector.hasDestroyed = true
	s.w.kube.deleteClaim(s.pod.claim, byUser)
	return true
}

func requestPromotion(s *strike) bool {
	if !s.hasAPI() {
		return false
	}
	for _, p := range sorted(s.w.kube.pods) {
		if p.set == s.pod.set && p.role == api.RoleReplica && s.pod.role != api.RoleReplica {
			s.pod = p
		}
	}
	s.tell(s.pod.name + " is asked to be the primary")
	s.pod.wantsPromotion = true
	s.w.kube.objectsChanged()
	return true
}

func cordon(s *strike) bool {
	n := s.pod.node
	if !s.hasAPI() || n.cordoned {
		return false
	}
	set := func(cordoned bool) {
		n.cordoned = cordoned
		s.w.kube.objectsChanged()
	}
	set(true)
	return s.until(n.name+", with "+s.pod.name+", is cordoned", func() { set(false) })
}

func withoutAOF() api.Config { return api.Config{"appendonly": api.ConfigString("no")} }

func (k *kubernetes) edit(change func(*spec.Spec)) {
	edited := spec.Spec{ValkeySpec: *k.resource.Spec.DeepCopy()}
	change(&edited)
	k.resource.Spec = edited
	k.resource.Generation++
	k.resourceChanged()
}

func editSpec(s *strike) bool {
	if !s.hasAPI() {
		return false
	}
	k, current := s.w.kube, s.w.kube.spec()
	edit := func(what string, change func(*spec.Spec)) bool {
		s.tell("the spec is edited: " + what)
		k.edit(change)
		return true
	}
	editForAWhile := func(what string, change, revert func(*spec.Spec)) bool {
		k.edit(change)
		return s.until("the spec has "+what, func() { k.edit(revert) })
	}
	switch choice := s.IntN(12); {
	case choice < 3:
		now := s.w.timeOn(k.control).Format(time.RFC3339Nano)
		return edit("restartedAt", func(e *spec.Spec) { e.RestartedAt = now })
	case choice < 5:
		replicas := oneOf[int32](s.Rand, 0, 1, 1, 2)
		if current.Arch == api.ArchFailover {
			replicas = max(replicas, 1)
		}
		return edit("replicasPerShard "+strconv.Itoa(int(replicas)), func(e *spec.Spec) { e.ReplicasPerShard = &replicas })
	case choice < 7 && current.IsCluster():
		shards := oneOf[int32](s.Rand, 3, 4)
		return edit("shards "+strconv.Itoa(int(shards)), func(e *spec.Spec) { e.Shards = &shards })
	case choice < 7 && current.ShardSize() > 1:
		arch := oneOf(s.Rand, api.ArchReplica, api.ArchFailover)
		return edit("arch "+string(arch), func(e *spec.Spec) { e.Arch = arch })
	case choice < 9:
		timeout := oneOf(s.Rand, 2*time.Second, 3*time.Second, 10*time.Second)
		s.w.Timeout = max(s.w.Timeout, timeout)
		return edit("failureTimeout "+timeout.String(), func(e *spec.Spec) { e.FailureTimeout = &metav1.Duration{Duration: timeout} })
	case choice == 9 && current.Image != badImage:
		return editForAWhile("an image that cannot be pulled", func(e *spec.Spec) { e.Image = badImage }, func(e *spec.Spec) { e.Image = "" })
	case choice == 10 && current.Persistent() && !current.Stopped && !s.w.injector.storageCameOrWent:
		return editForAWhile("stopped: true", func(e *spec.Spec) { e.Stopped = true }, func(e *spec.Spec) { e.Stopped = false })
	case choice == 11 && current.Persistent() && current.Config == nil:
		return edit("appendonly no", func(e *spec.Spec) { e.Config = withoutAOF() })
	case choice == 11 && current.Persistent():
		return edit("appendonly yes", func(e *spec.Spec) { e.Config = nil })
	}
	return false
}

// recreate deletes an instance with storage, and creates it again over its volumes once its pods have gone.
func recreate(s *strike) bool {
	k := s.w.kube
	if !s.hasAPI() || !s.w.oracle.isDurable() {
		return false
	}
	s.tell("the instance is deleted")
	k.resource.Deleting = true
	k.resourceChanged()
	k.collectGarbage()
	s.w.every(time.Second, func() bool {
		if k.resource.UID != "" || len(k.pods) > 0 || k.control.off {
			return true
		}
		s.w.trace("person", "creates the instance again")
		k.create(k.spec())
		return false
	})
	return true
}
