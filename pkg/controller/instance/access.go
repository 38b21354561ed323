package instance

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/plan"
	"valkeeper.dev/valkeeper/pkg/render"
)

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
