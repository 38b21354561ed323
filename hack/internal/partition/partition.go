// Package partition writes the nftables scripts that cut a node off.
package partition

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"valkeeper.dev/valkeeper/hack/internal/cluster"
	"valkeeper.dev/valkeeper/hack/internal/kube"
)

// The peers that are not the name of a node.
const (
	All          = "all"
	ControlPlane = "control-plane"
)

// Heal removes a node's partition. Declaring the table first makes that succeed where there is none.
const Heal = "table inet partition\ndelete table inet partition\n"

// Everything is the addresses of All.
var Everything = []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0"), netip.MustParsePrefix("::/0")}

// Script replaces a node's partition by one that drops, with no reply, what crosses its uplink to or from the peers.
// The rules sit outside the address translation, so they see the pod behind a Service IP.
// Neighbour discovery passes, or senders would soon get "no route to host" instead of silence.
func Script(peers []netip.Prefix) string {
	var inbound, outbound strings.Builder
	for _, peer := range peers {
		family := "ip"
		if peer.Addr().Is6() {
			family = "ip6"
		}
		fmt.Fprintf(&inbound, "\t\tiifname %q %s saddr %s drop\n", cluster.Uplink, family, peer)
		fmt.Fprintf(&outbound, "\t\toifname %q %s daddr %s drop\n", cluster.Uplink, family, peer)
	}
	return Heal + fmt.Sprintf(`table inet partition {
	chain inbound {
		type filter hook prerouting priority raw
		icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert } accept
%s	}
	chain outbound {
		type filter hook postrouting priority filter
		icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert } accept
%s	}
}
`, &inbound, &outbound)
}

// Resolve returns the addresses of the peers. Those of a node include its pods'.
func Resolve(ctx context.Context, client kube.Client, peers []string) ([]netip.Prefix, error) {
	if slices.Contains(peers, All) {
		return Everything, nil
	}
	var prefixes []netip.Prefix
	for _, peer := range peers {
		addresses, err := addressesOf(ctx, client, peer)
		if err != nil {
			return nil, fmt.Errorf("find the addresses of %s: %w", peer, err)
		}
		for _, address := range addresses {
			prefix, err := parsePrefix(address)
			if err != nil {
				return nil, err
			}
			prefixes = append(prefixes, prefix)
		}
	}
	return prefixes, nil
}

func addressesOf(ctx context.Context, client kube.Client, peer string) ([]string, error) {
	if peer == ControlPlane {
		return client.APIServerAddresses(ctx)
	}
	var node corev1.Node
	if err := client.Get().Resource("nodes").Name(peer).Do(ctx).Into(&node); err != nil {
		return nil, err
	}
	addresses := node.Spec.PodCIDRs
	for _, address := range node.Status.Addresses {
		if address.Type == corev1.NodeInternalIP {
			addresses = append(addresses, address.Address)
		}
	}
	return addresses, nil
}

func parsePrefix(text string) (netip.Prefix, error) {
	if address, err := netip.ParseAddr(text); err == nil {
		return netip.PrefixFrom(address, address.BitLen()), nil
	}
	return netip.ParsePrefix(text)
}
