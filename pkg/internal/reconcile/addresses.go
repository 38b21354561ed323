package reconcile

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/internal/staged"
	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/plan"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/render"
	"valkeeper.dev/valkeeper/pkg/spec"
)

// place says where each of the instance's own pods is. What is missing for a moment stays as it was, so that a pod or
// Service that is made anew changes the least.
func place(ctx context.Context, env *Env, seen observation, accepted spec.Spec) (_ []render.Placement, result Result) {
	own := seen.snapshot.Own()
	listed := slices.Concat(seen.secrets.bundle.Members, seen.secrets.bundle.Sentinels)
	placements := make([]render.Placement, len(own))
	var moves []addressMove
	for i, m := range own {
		before, _ := protocol.Find(listed, m.Name)
		placement := &placements[i]
		*placement = render.Placement{Name: m.Name, Sentinel: m.Shard == plan.NoShard, Shard: max(m.Shard, 0), ServiceIP: before.IP, Zone: before.Zone}
		if ip, exists := seen.objects.ServiceIPs[m.Name]; exists {
			placement.ServiceIP = ip
		}
		if m.Pod != nil && m.Pod.Node.Name != "" {
			pod := findPod(seen.objects.Pods, m.Name)
			placement.Scheduled, placement.Zone = true, m.Pod.Node.Zone
			placement.MemoryLimit, placement.DiskLimit = pod.AppliedMemoryLimit, pod.DiskLimit
		}
		if !accepted.External() {
			continue
		}
		offered := env.Access.ExternalEndpoint(Desired{Spec: accepted}, m)
		// Load balancers are awaited in checkAccess, along with those of the client Services.
		if offered.Host == "" && m.Running() && accepted.Reach().ServiceType == corev1.ServiceTypeNodePort {
			result.Await("waiting for Service " + names.External(m.Name) + " to have an address")
		}
		var mustDial bool
		placement.External, mustDial = nextAddress(seen.snapshot, seen.resource.Namespace, m, before, offered)
		if accepted.Ports().Plain != 0 && accepted.TLS != nil {
			plain := env.Access.ExternalEndpoint(Desired{Spec: accepted.WithPorts(protocol.Ports{Plain: protocol.ServerPort})}, m)
			placement.ExternalPlainPort = cmp.Or(plain.Port, before.PlainPort)
		}
		// A port that the switch opens cannot be tried before it.
		if mustDial && !seen.state.Changes.At(staged.TLS, staged.SwitchTLS) {
			moves = append(moves, addressMove{placement, announcedOutside(seen.resource.Namespace, before)})
		}
	}
	return placements, result.And(holdUnreachable(ctx, env, seen.snapshot, moves))
}

// placedAlike reports whether two observations of the pods agree in all that place reads from them.
func placedAlike(before, after []Pod) bool {
	return slices.EqualFunc(before, after, func(a, b Pod) bool {
		sameNode := a.Node.Name == b.Node.Name && a.Node.Zone == b.Node.Zone
		return a.Name == b.Name && sameNode && a.AppliedMemoryLimit == b.AppliedMemoryLimit && a.DiskLimit == b.DiskLimit
	})
}

// nextAddress returns the external address that a member is to announce, and whether a peer must reach it there first. Under
// Sentinel, replication uses what is announced, and an address that only clients can reach would cut it.
func nextAddress(s *plan.Snapshot, namespace string, m plan.Member, before protocol.Member, offered protocol.Endpoint) (_ protocol.Endpoint, mustDial bool) {
	announced := announcedOutside(namespace, before)
	if offered.Host == "" {
		offered = announced
	}
	switch {
	case s.State.Accepted.Arch != api.ArchFailover || offered.Host == "" || offered == before.Endpoint:
	case m.Running() && m.Report.Open:
		return offered, true
	case s.State.Formed && before.Name != "" && announced.Host == "":
		return protocol.Endpoint{}, false // It cannot be tried yet, and the address that it has works.
	}
	return offered, false
}

// announcedOutside returns the external address in a member's entry, or zero if it has none.
func announcedOutside(namespace string, member protocol.Member) protocol.Endpoint {
	last := cmp.Or(member.Client, member.Endpoint)
	if last.Host == member.IP || last.Host == names.Host(namespace, member.Name) {
		return protocol.Endpoint{}
	}
	return last
}

// addressMove is a serving pod that is about to announce another address.
type addressMove struct {
	to   *render.Placement
	from protocol.Endpoint
}

// holdUnreachable takes each move back unless a peer reaches the pod at its new address.
func holdUnreachable(ctx context.Context, env *Env, s *plan.Snapshot, moves []addressMove) (result Result) {
	if len(moves) == 0 {
		return result
	}
	members, reached := s.Members(), make([]bool, len(moves))
	env.Parallel(len(moves), func(i int) {
		to := moves[i].to
		peer := slices.IndexFunc(members, func(m plan.Member) bool { return m.Running() && m.Name != to.Name })
		if peer < 0 {
			reached[i] = !s.State.Formed
			return
		}
		reached[i] = env.Agents.Order(ctx, members[peer], protocol.Order{Dial: new(to.External)}) == nil
	})
	for i, move := range moves {
		if !reached[i] {
			result.Await(fmt.Sprintf("waiting until members can reach %s at %s, which replication will use", move.to.Name, move.to.External))
			move.to.External = move.from
		}
	}
	return result
}

// stillAnnounces reports whether a pod may still be reached through its external Service, as replicas and Sentinels do.
func stillAnnounces(s *plan.Snapshot, bundle *protocol.Bundle, namespace, pod string) bool {
	member, listed := bundle.Member(pod)
	internal := member.Endpoint.Host == member.IP || member.Endpoint.Host == names.Host(namespace, pod)
	anyBehind := slices.ContainsFunc(s.Own(), func(m plan.Member) bool { return m.Running() && m.Report.Generation != bundle.Generation })
	return listed && (!internal || anyBehind)
}

// checkAccess says what keeps clients outside the cluster from getting in.
func checkAccess(access Access, s *plan.Snapshot, desired Desired) (result Result) {
	serviceType := desired.Spec.Reach().ServiceType
	if serviceType == corev1.ServiceTypeLoadBalancer {
		if service := access.PendingLoadBalancer(desired); service != "" {
			result.Await("waiting for the load balancer of Service " + service)
		}
	}
	if serviceType != corev1.ServiceTypeNodePort || !desired.Spec.IsCluster() {
		return result
	}
	for _, m := range s.Members() {
		if m.Report != nil && !m.Report.Version.AtLeast("9.0") {
			result.Stall(api.ReasonUnsupported, fmt.Sprintf(
				"a Valkey %s cluster cannot announce a node port, so clients are sent to pod IPs: use Valkey 9, or serviceType LoadBalancer", m.Report.Version))
			break
		}
	}
	return result
}
