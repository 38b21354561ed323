package reconcile

import (
	"cmp"
	"maps"
	"slices"

	"valkeeper.dev/valkeeper/pkg/spec"
	"valkeeper.dev/valkeeper/pkg/state"
)

// Earlier releases counted a template's labels and annotations toward a pod's revision. Their pods keep that revision, and
// are read under today's, so that neither the upgrade nor a later edit of a label replaces them.

// renamedRevisions returns today's names for the former revisions that pods still carry.
func renamedRevisions(seen observation) map[string]string {
	s := seen.state
	known := maps.Clone(s.Renamed)
	for _, shape := range []spec.Shape{s.Accepted.ServerShape(), s.Accepted.SentinelShape(), s.ProvenServer, s.ProvenSentinel} {
		if shape.PodTemplate == nil {
			continue
		}
		if former, now := shape.FormerRevision(), shape.Stamp().Revision; former != now {
			if known == nil {
				known = map[string]string{}
			}
			known[former] = now
		}
	}
	maps.DeleteFunc(known, func(former, _ string) bool {
		return !slices.ContainsFunc(seen.objects.Pods, func(pod Pod) bool { return pod.Stamp.Revision == former }) &&
			!slices.ContainsFunc(seen.objects.Sets, func(set StatefulSet) bool { return set.Template.Revision == former })
	})
	if len(known) == 0 {
		return nil
	}
	return known
}

func renamed(stamp spec.Stamp, s state.State) spec.Stamp {
	stamp.Revision = cmp.Or(s.Renamed[stamp.Revision], stamp.Revision)
	return stamp
}
