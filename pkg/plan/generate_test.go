package plan

import (
	"time"

	"pgregory.net/rapid"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/spec"
)

func anyConverged(t *rapid.T) world {
	arch := rapid.SampledFrom(archs).Draw(t, "arch")
	size := rapid.IntRange(1+btoi(arch == api.ArchFailover), 3).Draw(t, "size")
	w := converged(arch, rapid.IntRange(3, 4).Draw(t, "shards"), size, rapid.Bool().Draw(t, "persistent"))
	for _, shard := range w.Shards {
		w.lead(shard.Members[rapid.IntRange(0, size-1).Draw(t, "primary")].Name, firstTerm)
	}
	return w
}

// anyWorld is a converged instance after an edit and any number of mishaps.
func anyWorld(t *rapid.T) world {
	w := anyConverged(t)
	pick := func(label string, from ...string) string { return rapid.SampledFrom(from).Draw(t, label) }
	switch pick("edit", "none", "image", "proven image", "memory", "fewer replicas", "fewer shards", "drained shard", "forming") {
	case "image":
		w.edit(newImage)
	case "proven image":
		w.State.Accepted.Image = "valkey:next"
		w.State.ProvenServer, w.State.ProvenSentinel = w.spec().ServerShape(), w.spec().SentinelShape()
		w.settle()
	case "memory":
		w.edit(func(s *spec.Spec) { s.Resources = memory("2Gi") })
	case "fewer replicas":
		w.edit(func(s *spec.Spec) { s.ReplicasPerShard = new(int32(btoi(s.Arch == api.ArchFailover))) })
	case "drained shard":
		if w.spec().IsCluster() {
			w.own(3)
		}
		fallthrough
	case "fewer shards":
		w.edit(func(s *spec.Spec) { s.Shards = new(int32(3)) })
	case "forming":
		w.State.Formed, w.Phase, w.Created = false, api.PhaseInitializing, noon // Its claims are retained ones.
	}
	for i := range w.Shards {
		w.State.Shards[i].Members = len(w.Shards[i].Members)
	}
	w.State.Rebalance = rapid.Bool().Draw(t, "rebalance") && w.spec().IsCluster()
	w.LastVouch = noon.Add(-time.Duration(rapid.IntRange(0, 6).Draw(t, "seconds since vouch")) * time.Second)

	// Mishaps crowd into one shard, where they meet.
	victims := w.Shards[rapid.IntRange(0, len(w.Shards)-1).Draw(t, "shard")].Members
	if rapid.IntRange(0, 3).Draw(t, "anywhere") == 3 {
		victims = w.Own()
	}
	// Independent mishaps hardly ever add up to a plain failover, so some worlds start from one.
	if shard := victims[0].Shard; rapid.IntRange(0, 4).Draw(t, "silent primary") == 4 {
		primary, _ := w.Shards[shard].Primary()
		w.silence(primary.Name)
		spared := rapid.IntRange(0, len(victims)-1).Draw(t, "spared")
		victims = without(victims[spared:], primary)
	}
	for _, victim := range victims {
		m := w.member(victim.Name)
		r, pod := m.Report, m.Pod
		term := firstTerm + rapid.Int64Range(-1, 1).Draw(t, m.Name+" term")
		switch pick(m.Name+" pod", "fine", "fine", "cordoned", "promote", "terminating", "stale and broken", "current", "cannot resize") {
		case "cordoned":
			pod.Node.Cordoned = true
		case "promote":
			pod.WantsPromotion = true
		case "terminating":
			pod.Terminating, r.Stopping = true, true
		case "stale and broken":
			pod.Stamp.Revision, pod.Trouble = "earlier", "a sidecar ended"
		case "current":
			pod.Stamp = w.wantedRevision(m.Shard)
		case "cannot resize":
			pod.CannotResize = true
		}
		switch pick(m.Name+" server", "fine", "fine", "unlinked", "unlinked", "files", "empty", "silent", "primary", "claiming",
			"damaged", "loading", "frozen", "refused", "exited", "no pod", "silent node", "gone node", "open slot", "no slots") {
		case "unlinked":
			r.Primary, r.Accepting, r.Linked, r.Copy.Term = false, false, false, term
			r.Gauges.Offset = rapid.Int64Range(98, 101).Draw(t, "offset")
			r.Silence, r.Stranded = protocol.Silence(rapid.IntRange(0, 2).Draw(t, "silence")), rapid.Bool().Draw(t, "stranded")
		case "files":
			w.restart(m.Name, protocol.Copy{Term: term, WasPrimary: r.Copy.WasPrimary, InSync: r.Copy.InSync})
		case "empty":
			w.restart(m.Name, protocol.Copy{})
		case "primary":
			r.Primary, r.Linked, r.Following, r.Copy.Term, r.Copy.WasPrimary = true, false, "", term, true
		case "claiming":
			r.Primary, r.Accepting, r.Linked, r.Claiming = false, false, false, true
		case "damaged":
			w.restart(m.Name, protocol.Copy{Term: term, Damaged: true})
			r.State, r.Problem, r.Cluster = protocol.Failed, "bad file format", nil
		case "loading":
			w.restart(m.Name, protocol.Copy{Term: term})
			r.State, r.Cluster = protocol.Starting, nil
		case "frozen":
			r.State = protocol.Unresponsive
		case "silent":
			m.Report, m.LastReport = nil, r
		case "refused":
			m.Report, m.Refused = nil, true
		case "exited":
			m.Report, m.Refused, m.Exited = nil, true, true
		case "no pod":
			m.Report, m.Pod = nil, nil
		case "silent node":
			m.Report, pod.Node.SilentSince = nil, noon.Add(-time.Duration(rapid.IntRange(1, 9).Draw(t, "minutes"))*time.Minute)
		case "gone node":
			m.Report, pod.Node.Gone = nil, true
		case "open slot":
			m.cluster().Importing = map[int]string{0: "0-0"}
		case "no slots":
			m.cluster().Self.Slots = nil
		}
	}
	return w
}
