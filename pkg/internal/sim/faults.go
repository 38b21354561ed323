package sim

import (
	"context"
	"time"

	"valkeeper.dev/valkeeper/pkg/internal/agent/membercore"
	"valkeeper.dev/valkeeper/pkg/internal/reconcile"
)

// Kind is a kind of fault.
type Kind struct {
	Name string
	// weight is how often it is drawn, compared with the others.
	weight int
	// strike reports false if there was nothing to hit.
	strike func(*strike) bool
}

// Kinds lists every kind of fault.
var Kinds = []*Kind{
	{"server killed", 6, killServer},
	{"container killed", 4, killContainer},
	{"server frozen", 3, freezeServer},
	{"server busy", 5, occupyServer},
	{"replica lags", 4, holdStream},
	{"commands skipped", 1, skipCommands},
	{"role changed by hand", 1, promoteByHand},
	{"volume wiped", 1, wipeVolume},
	{"AOF damaged", 2, damageAOF},
	{"power cut", 6, cutPower},
	{"node lost for good", 1, loseNode},
	{"node isolated", 6, isolateNode},
	{"link cut", 8, cutLink},
	{"link slow", 2, slowLink},
	{"members parted", 6, partMembers},
	{"network split", 5, splitNetwork},
	{"node slow", 2, slowNode},
	{"operator killed", 5, killOperator},
	{"API server down", 2, stopAPI},
	{"cache lags", 2, lagCache},
	{"mounts lag", 1, lagMounts},
	{"stored objects lost or put back", 3, tamperWithStore},

	{"pod deleted", 6, deletePod},
	{"pod force-deleted", 2, forceDeletePod},
	{"every pod deleted", 1, deleteEveryPod},
	{"claim deleted", 1, deleteClaim},
	{"promotion requested", 6, requestPromotion},
	{"node cordoned", 2, cordon},
	{"spec edited", 10, editSpec},
	{"instance created again", 1, recreate},
	{"TLS added or removed", 2, editTLS},
	{"storage added, removed or replaced", 3, editStorage},
	{"keys rotated", 1, rotateKeys},
	{"CA changed", 2, changeCA},
}

// sparesBusyPrimary holds the kinds that give no one a reason to replace a primary which is only busy.
var sparesBusyPrimary = map[string]bool{
	"server busy": true, "replica lags": true, "commands skipped": true, "mounts lag": true, "cache lags": true, "operator killed": true,
	"API server down": true,
}

// server returns the target's, if that runs.
func (s *strike) server() *server {
	if srv := s.pod.server; srv != nil && srv.alive {
		return srv
	}
	return nil
}

func killServer(s *strike) bool {
	if s.server() == nil {
		return killContainer(s)
	}
	s.tell("the server of " + s.pod.name + " is killed")
	s.server().end(byFault, membercore.StartFailure{})
	return true
}

func killContainer(s *strike) bool {
	if s.pod.agent == nil {
		return false
	}
	s.tell("the container of " + s.pod.name + " is killed")
	s.pod.kill()
	return true
}

func freezeServer(s *strike) bool {
	srv := s.server()
	if srv == nil {
		return false
	}
	srv.frozen++
	srv.troubledAt = s.w.now
	return s.until("the server of "+s.pod.name+" is frozen", func() {
		srv.frozen = max(srv.frozen-1, 0)
		srv.thawedAt = s.w.now
		srv.wake()
	})
}

func occupyServer(s *strike) bool {
	srv := s.server()
	if srv == nil || srv.stalled() || srv.loading {
		return false
	}
	what := oneOf(s.Rand, "a slow command", "a script", "a script that has written")
	busy := &work{script: what != "a slow command", killable: what == "a script"}
	srv.beginWork(busy)
	return s.until("the server of "+s.pod.name+" is busy with "+what, func() { srv.endWork(busy) })
}

func holdStream(s *strike) bool {
	srv := s.server()
	if srv == nil || srv.primary {
		return false
	}
	srv.lagging++
	return s.until(s.pod.name+" applies nothing of its stream", func() { srv.lagging, srv.laggedAt = srv.lagging-1, s.w.now })
}

// skipCommands leaves clusters alone, where only a replica of an older release counts as having skipped any.
func skipCommands(s *strike) bool {
	srv := s.server()
	if srv == nil || srv.primary || srv.clusterNode != nil {
		return false
	}
	srv.skipping++
	srv.disk.hasSkipped = true
	return s.until(s.pod.name+" fails to run its primary's writes", func() { srv.skipping, srv.laggedAt = srv.skipping-1, s.w.now })
}

func promoteByHand(s *strike) bool {
	srv := s.server()
	if srv == nil || srv.primary || !srv.responsive() || srv.clusterNode != nil || !srv.gates.Open {
		return false
	}
	s.tell(s.pod.name + " is sent REPLICAOF NO ONE")
	srv.troubledAt = s.w.now + redial // It misses the writes until it is linked again.
	s.countAsOther(0)
	return srv.Lead(context.Background()) == nil
}

func wipeVolume(s *strike) bool {
	if s.pod.claim == nil || s.pod.agent == nil {
		return false
	}
	s.tell("the volume of " + s.pod.name + " is wiped, and its container killed")
	s.pod.kill()
	s.w.injector.hasDestroyed = true
	*s.pod.disk = disk{removed: s.pod.disk.removed, setAside: s.pod.disk.setAside}
	s.w.oracle.copiesGone(byFault, s.pod)
	return true
}

func damageAOF(s *strike) bool {
	if s.pod.disk.aof == nil || s.pod.agent == nil {
		return false
	}
	s.tell("the AOF of " + s.pod.name + " is damaged, and its container killed")
	s.pod.kill()
	s.pod.disk.aof.damaged = true
	s.w.oracle.copiesGone(byFault, s.pod)
	return true
}

func (s *strike) powerOff(n *node) {
	n.off = true
	for _, p := range n.pods {
		p.kill()
		p.disk.losePower()
	}
	s.w.oracle.copiesGone(byFault, nil)
}

func cutPower(s *strike) bool {
	n := s.pod.node
	if n.off {
		return false
	}
	calm := s.troubling(n.host)
	s.until(n.name+", with "+s.pod.name+", has no power", func() {
		n.off = false
		calm()
	})
	s.powerOff(n)
	return true
}

func loseNode(s *strike) bool {
	for _, other := range s.w.kube.nodes {
		if other.lost || s.pod.node.off {
			return false
		}
	}
	n := s.pod.node
	s.tell(n.name + ", with " + s.pod.name + ", is lost for good")
	s.troubling(n.host)
	n.lost, s.w.injector.hasDestroyed = true, true
	s.powerOff(n)
	return true
}

func killOperator(s *strike) bool {
	old := s.w.operator
	if old.dead {
		return false
	}
	old.dead = true
	calm := s.troubling(old.host)
	return s.until("the operator is down", func() {
		s.w.operator = startOperator(s.w, old.host)
		calm()
	})
}

func stopAPI(s *strike) bool {
	control := s.w.kube.control
	if control.off {
		return false
	}
	control.off = true
	calm, stoppedAt := s.troubling(control), s.w.now
	return s.until("the API server is down", func() {
		control.off = false
		// An operator that cannot renew its leader lease exits.
		if old := s.w.operator; !old.dead && s.w.since(stoppedAt) > leaderLease {
			old.dead = true
			s.w.operator = startOperator(s.w, old.host)
		}
		for _, n := range s.w.kube.nodes {
			n.heardAt = max(n.heardAt, s.w.now-nodeGrace/2) // The node controller gives the kubelets time to report.
		}
		calm()
	})
}

func lagCache(s *strike) bool {
	k := s.w.kube
	lags := []*time.Duration{&k.cachedResource.lag, &k.cachedStored.lag, &k.cachedObjects.lag}
	which, lag := s.IntN(len(lags)), oneOf(s.Rand, 300*time.Millisecond, time.Second, 4*time.Second)
	if *lags[which] != 0 {
		return false
	}
	*lags[which] = lag
	calm := s.troubling(s.w.operator.host)
	what := []string{"the resource", "the state", "pods"}[which]
	return s.until("the operator's cache of "+what+" lags by "+lag.String(), func() {
		*lags[which] = 0
		calm()
	})
}

func lagMounts(s *strike) bool {
	s.w.kube.mountsLag++
	return s.until("kubelets mount no newer bundle", func() { s.w.kube.mountsLag-- })
}

// tamperWithStore changes one object. The others keep a copy of what matters.
func tamperWithStore(s *strike) bool {
	k, in := s.w.kube, s.w.injector
	if k.control.off || k.stored.State == nil || k.resource.Deleting {
		return false
	}
	earlier, uid := k.stored.State, k.resource.UID
	in.putBack = append(in.putBack, func() {
		if k.resource.UID == uid {
			k.stored.State, k.stored.StateRecord.Version = earlier, k.version+1
		}
	})
	switch s.IntN(4) {
	case 0:
		s.tell("the state is deleted")
		k.stored.State, k.stored.StateRecord = nil, reconcile.Record{}
	case 1:
		s.tell("the status is erased")
		k.resource.Status = reconcile.Status{}
		k.resourceChanged()
		return true
	default:
		s.tell("the state is put back to an earlier one")
		oneOf(s.Rand, in.putBack...)()
	}
	s.troubling(s.w.operator.host)()
	k.storedChanged()
	return true
}
