package instance

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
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
		if to := placements[i].External; to.Host != "" && to != before.Endpoint && own[i].Running() && own[i].Report.Open {
			moving = append(moving, &placements[i])
		}
	}
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	for i, err := range kube.Together(moving, func(placement *render.Placement) error {
		peer := slices.IndexFunc(peers, func(m plan.Member) bool { return m.Name != placement.Name })
		if peer < 0 {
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

// checkAccess notes what keeps clients outside the cluster from getting in.
func (p *pass) checkAccess() {
	accepted := p.stored.state.Accepted
	if accepted.Reach().ServiceType == corev1.ServiceTypeLoadBalancer {
		wanted, _ := p.allObjects() // An error in rendering is reported where the objects are applied.
		for _, o := range wanted {
			service, isService := o.wanted.(*corev1.Service)
			if !isService || service.Spec.Type != corev1.ServiceTypeLoadBalancer {
				continue
			}
			if existing, ok := p.service(service.Name); !ok || render.LoadBalancerHost(existing) == "" {
				p.await("waiting for the load balancer of Service " + service.Name)
			}
		}
	}
	members := p.snapshot.Members()
	old := slices.IndexFunc(members, func(m plan.Member) bool { return m.Report != nil && !m.Report.Version.AtLeast("9.0") })
	if accepted.IsCluster() && accepted.Reach().ServiceType == corev1.ServiceTypeNodePort && old >= 0 {
		p.stalls = append(p.stalls, plan.Stall{Reason: api.ReasonUnsupported, Message: fmt.Sprintf(
			"a Valkey %s cluster cannot announce a node port, so clients are sent to pod IPs: use Valkey 9, or serviceType LoadBalancer",
			members[old].Report.Version)})
	}
}

// nodePorts returns the fixed node port of each pod that has one.
func (p *pass) nodePorts() map[string]int32 {
	var pods []string
	for _, m := range p.snapshot.Own() {
		pods = append(pods, m.Name)
	}
	// Services on their way out count too, since their ports are not free yet.
	current := map[string]int32{}
	for _, service := range p.cluster.Services.OfInstance(p.key) {
		if pod, isExternal := names.PodOfExternal(service.Name); isExternal && len(service.Spec.Ports) > 0 {
			current[pod] = service.Spec.Ports[0].NodePort
		}
	}
	return render.AssignNodePorts(p.stored.state.Accepted.Reach().NodePorts, pods, current)
}

// applyClientService never makes a Service anew for the sake of its IP, which would cut off every client that has it.
func (p *pass) applyClientService(ctx context.Context, wanted *corev1.Service) error {
	if existing, ok := p.service(wanted.Name); ok && wanted.Spec.ClusterIP != "" && wanted.Spec.ClusterIP != existing.Spec.ClusterIP {
		p.stalls = append(p.stalls, plan.Stall{Reason: api.ReasonClusterIPMismatch, Message: fmt.Sprintf(
			"spec.access.clusterIP is %s, but Service %s has %s, which cannot change: set the field to that or remove it, or delete the Service",
			wanted.Spec.ClusterIP, wanted.Name, existing.Spec.ClusterIP)})
		wanted.Spec.ClusterIP = ""
	}
	return p.apply(ctx, object{p.cluster.Services.Kind, wanted})
}

// outsideHosts returns the addresses at which the client Services are reached from outside, as far as they are known.
func (p *pass) outsideHosts() []string {
	var hosts []string
	for _, wanted := range p.instance().ClientServices(true) {
		if service, ok := p.service(wanted.Name); ok && render.LoadBalancerHost(service) != "" {
			hosts = append(hosts, render.LoadBalancerHost(service))
		}
	}
	return hosts
}
