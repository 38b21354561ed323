package addons

import (
	"context"
	"errors"
	"fmt"
	"net/netip"

	corev1 "k8s.io/api/core/v1"

	"valkeeper.dev/valkeeper/hack/internal/kube"
)

// ErrPoolEmpty means that every load balancer address has been handed out.
var ErrPoolEmpty = errors.New("no load balancer address left")

// LoadBalancers gives addresses to Services of type LoadBalancer that name no class; kube-proxy does the rest.
type LoadBalancers struct {
	Client kube.Client
	Pools  map[corev1.IPFamily]netip.Prefix
}

// Run assigns addresses until ctx ends.
func (b LoadBalancers) Run(ctx context.Context) error {
	l := newLoop(b.Client)
	listServices := watch(ctx, l, "services", &corev1.Service{})
	addresses := newAllocator(b.Pools)
	return l.run(ctx, func() (errs []error) {
		for _, service := range listServices() {
			if awaitsAddress(service) {
				errs = append(errs, b.assign(ctx, service, addresses))
			}
		}
		return errs
	})
}

func awaitsAddress(service *corev1.Service) bool {
	return service.Spec.Type == corev1.ServiceTypeLoadBalancer && service.Spec.LoadBalancerClass == nil &&
		len(service.Status.LoadBalancer.Ingress) == 0
}

func (b LoadBalancers) assign(ctx context.Context, service *corev1.Service, addresses allocator) error {
	for _, family := range service.Spec.IPFamilies {
		address, err := addresses.next(family)
		if err != nil {
			return err
		}
		service.Status.LoadBalancer.Ingress = append(service.Status.LoadBalancer.Ingress, corev1.LoadBalancerIngress{IP: address.String()})
	}
	return b.Client.Put().Namespace(service.Namespace).Resource("services").Name(service.Name).
		SubResource("status").Body(service).Do(ctx).Error()
}

// allocator never repeats an address, so a Service that is made again gets a new one, as in a cloud.
type allocator struct {
	pools map[corev1.IPFamily]netip.Prefix
	last  map[corev1.IPFamily]netip.Addr
}

func newAllocator(pools map[corev1.IPFamily]netip.Prefix) allocator {
	last := map[corev1.IPFamily]netip.Addr{}
	for family, pool := range pools {
		last[family] = pool.Addr()
	}
	return allocator{pools: pools, last: last}
}

func (a allocator) next(family corev1.IPFamily) (netip.Addr, error) {
	address := a.last[family].Next()
	if !a.pools[family].Contains(address) {
		return netip.Addr{}, fmt.Errorf("%w for %s", ErrPoolEmpty, family)
	}
	a.last[family] = address
	return address, nil
}
