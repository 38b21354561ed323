//go:build linux

package native

import (
	"fmt"
	"net/netip"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"valkeeper.dev/valkeeper/hack/internal/cluster"
)

// plan is the addresses of one IP family. Clusters use the same ones, as each has a network to itself, but see secondSitePlan.
type plan struct {
	Family        corev1.IPFamily
	Machines      netip.Prefix
	Pods          netip.Prefix
	Services      netip.Prefix
	LoadBalancers netip.Prefix
	// DNS is apart from the control plane's address, so that a node can lose one and keep the other.
	DNS netip.Addr

	nodePodsFormat string
}

var (
	ipv4Plan = plan{
		Family:         corev1.IPv4Protocol,
		Machines:       netip.MustParsePrefix("172.30.0.0/24"),
		Pods:           netip.MustParsePrefix("10.244.0.0/16"),
		Services:       netip.MustParsePrefix("10.96.0.0/16"),
		LoadBalancers:  netip.MustParsePrefix("172.31.0.0/16"),
		DNS:            netip.MustParseAddr("172.30.1.53"),
		nodePodsFormat: "10.244.%d.0/24",
	}
	ipv6Plan = plan{
		Family:         corev1.IPv6Protocol,
		Machines:       netip.MustParsePrefix("fd00:30::/64"),
		Pods:           netip.MustParsePrefix("fd00:244::/48"),
		Services:       netip.MustParsePrefix("fd00:96::/112"),
		LoadBalancers:  netip.MustParsePrefix("fd00:31::/112"),
		DNS:            netip.MustParseAddr("fd00:30:1::53"),
		nodePodsFormat: "fd00:244:0:%d::/64",
	}
)

// secondSitePlan differs only in what a linked cluster reaches. The ranges of pods and Services overlap, as those of real
// clusters mostly do, so an inner address that leaks to the other site leads to a stranger there.
func secondSitePlan() plan {
	p := ipv4Plan
	p.Machines, p.LoadBalancers = netip.MustParsePrefix("172.30.2.0/24"), netip.MustParsePrefix("172.29.0.0/16")
	return p
}

// plansFor returns the primary family first.
func plansFor(options cluster.Options) []plan {
	switch {
	case options.SecondSite:
		return []plan{secondSitePlan()}
	case options.IPFamily == cluster.IPv6:
		return []plan{ipv6Plan}
	case options.IPFamily == cluster.DualStack:
		return []plan{ipv4Plan, ipv6Plan}
	default:
		return []plan{ipv4Plan}
	}
}

// Address is that of the machine with this number.
func (p plan) Address(number int) netip.Addr {
	offset := 10 + number
	if number == hubNumber {
		offset = 1
	}
	address := p.Machines.Addr()
	for range offset {
		address = address.Next()
	}
	return address
}

// NodePods is all that is routed to a node: InnerPods and OutsidePods.
func (p plan) NodePods(number int) netip.Prefix {
	return netip.MustParsePrefix(fmt.Sprintf(p.nodePodsFormat, number))
}

// InnerPods is the lower half of NodePods, for ordinary pods.
func (p plan) InnerPods(number int) netip.Prefix {
	whole := p.NodePods(number)
	return netip.PrefixFrom(whole.Addr(), whole.Bits()+1)
}

// OutsidePods is the upper half of NodePods, for pods that play a client outside the cluster.
func (p plan) OutsidePods(number int) netip.Prefix {
	whole := p.NodePods(number)
	bytes := whole.Addr().AsSlice()
	bytes[whole.Bits()/8] |= 0x80 >> (whole.Bits() % 8)
	first, _ := netip.AddrFromSlice(bytes)
	return netip.PrefixFrom(first, whole.Bits()+1)
}

// joinPlans lists one value of each family, as the flags of Kubernetes take them.
func joinPlans[T fmt.Stringer](plans []plan, pick func(plan) T) string {
	var values []string
	for _, p := range plans {
		values = append(values, pick(p).String())
	}
	return strings.Join(values, ",")
}
