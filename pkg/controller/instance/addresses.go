package instance

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/controller/agents"
	"valkeeper.dev/valkeeper/pkg/controller/kube"
	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/plan"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/render"
)

// service returns one of the instance's own Services.
func (p *pass) service(name string) (*corev1.Service, bool) {
	service, ok := p.cluster.Services.Get(p.key.Namespace, name)
	return service, ok && p.cluster.Services.CheckOwner(service, p.owner, p.key.Name) == nil
}

// placements says where each of the instance's own pods is. What is missing for a moment stays as it was, so that a
// pod or Service that is made anew changes the least.
func (p *pass) placements() []render.Placement {
	var placements []render.Placement
	for _, m := range p.snapshot.Own() {
		before, _ := p.stored.bundle.Member(m.Name)
		placement := render.Placement{Name: m.Name, Sentinel: m.Shard == plan.NoShard, Shard: max(m.Shard, 0), ServiceIP: before.IP, Zone: before.Zone}
		if service, ok := p.service(m.Name); ok {
			placement.ServiceIP = service.Spec.ClusterIP
		}
		var node *corev1.Node
		if m.Pod != nil && m.Pod.Node.Name != "" {
			placement.Zone, placement.MemoryLimit = m.Pod.Node.Zone, memoryLimit(p.pods[m.Name])
			placement.Scheduled, placement.DiskLimit = true, p.pods[m.Name].Spec.Containers[0].Resources.Limits.StorageEphemeral().Value()
			node = p.nodeOf(p.pods[m.Name])
		}
		if p.stored.state.Accepted.External() {
			placement.External = p.externalEndpoint(m, node, before)
		}
		placements = append(placements, placement)
	}
	return placements
}

// nodeOf returns a pod's node, or as much of it as the pod tells an operator that may not read Nodes.
func (p *pass) nodeOf(pod *corev1.Pod) *corev1.Node {
	node, _ := p.cluster.Nodes.Get("", pod.Spec.NodeName)
	if !p.cluster.ReadsNodes {
		node = &corev1.Node{}
		for _, host := range pod.Status.HostIPs {
			node.Status.Addresses = append(node.Status.Addresses, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: host.IP})
		}
	}
	return node
}

func (p *pass) externalEndpoint(m plan.Member, node *corev1.Node, before protocol.Member) protocol.Endpoint {
	if service, ok := p.service(names.External(m.Name)); ok {
		if endpoint, known := p.instance().ExternalEndpoint(m.Name, service, node); known {
			return endpoint
		}
	}
	// Load balancers are awaited in checkAccess, along with those of the client Services.
	if m.Running() && p.stored.state.Accepted.Reach().ServiceType == corev1.ServiceTypeNodePort {
		p.await("waiting for Service " + names.External(m.Name) + " to have an address")
	}
	return p.announcedOutside(before)
}

// announcedOutside returns the external address in a member's entry, or zero if it has none.
func (p *pass) announcedOutside(member protocol.Member) protocol.Endpoint {
	if last := cmp.Or(member.Client, member.Endpoint); last.Host != member.IP && last.Host != names.Host(p.key.Namespace, member.Name) {
		return last
	}
	return protocol.Endpoint{}
}

// holdUnreachable keeps a serving pod at its address until a peer has reached it at the new one. Under Sentinel,
// replication uses what is announced, and an address that only clients can reach would cut it.
func (p *pass) holdUnreachable(ctx context.Context, placements []render.Placement) {
	if p.stored.state.Accepted.Arch != api.ArchFailover {
		return
	}
	own, peers := p.snapshot.Own(), slices.DeleteFunc(p.snapshot.Members(), func(m plan.Member) bool { return !m.Running() })
	var moving []*render.Placement
	for i := range placements {
		before, _ := p.stored.bundle.Member(placements[i].Name)
		switch to := placements[i].External; {
		case to.Host == "" || to == before.Endpoint:
		case own[i].Running() && own[i].Report.Open:
			moving = append(moving, &placements[i])
		case p.stored.state.Formed && before.Name != "" && p.announcedOutside(before).Host == "":
			placements[i].External = protocol.Endpoint{} // It cannot be tried yet, and the address that it has works.
		}
	}
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	for i, err := range kube.Together(moving, func(placement *render.Placement) error {
		peer := slices.IndexFunc(peers, func(m plan.Member) bool { return m.Name != placement.Name })
		if peer < 0 && p.stored.state.Formed {
			return agents.ErrNoLink
		} else if peer < 0 {
			return nil
		}
		agent, err := p.links.To(peers[peer].Name)
		if err != nil {
			return err
		}
		return agent.Order(ctx, protocol.Order{Dial: &placement.External})
	}) {
		if err != nil {
			p.await(fmt.Sprintf("waiting until members can reach %s at %s, which replication will use", moving[i].Name, moving[i].External))
			before, _ := p.stored.bundle.Member(moving[i].Name)
			moving[i].External = p.announcedOutside(before)
		}
	}
}

// memoryLimit returns the limit that the server's container really has.
func memoryLimit(pod *corev1.Pod) int64 {
	resources := &pod.Spec.Containers[0].Resources
	if status := kube.ContainerStatus(pod, names.ServerContainer); status.State.Running != nil && status.Resources != nil {
		resources = status.Resources
	}
	return resources.Limits.Memory().Value()
}
