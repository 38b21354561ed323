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

// Cut says which connections a partition breaks, and how. The zero value silently drops them all.
type Cut struct {
	// SpareIncoming lets the peers call the node, and SpareOutgoing lets the node call the peers.
	SpareIncoming, SpareOutgoing bool
	// Reject answers with a TCP reset or an ICMP error.
	Reject bool
}

// Script replaces a node's partition by one that stops what crosses its uplink to or from the peers.
// The rules sit between the two address translations, so they see the pod behind a Service IP.
// Neighbour discovery passes, or senders would soon get "no route to host" instead of silence.
func Script(peers []netip.Prefix, cut Cut) string {
	// Who opened a connection decides its fate, whichever way a packet of it travels.
	var arriving, leaving string
	switch {
	case cut.SpareIncoming:
		arriving, leaving = "ct direction reply", "ct direction original"
	case cut.SpareOutgoing:
		arriving, leaving = "ct direction original", "ct direction reply"
	}
	rules := []string{"icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert } accept"}
	verdicts := []string{"drop"}
	if cut.Reject {
		// The refusals have to get out themselves.
		rules = append(rules, "tcp flags & rst == rst accept", "ct state related accept")
		verdicts = []string{"meta l4proto tcp reject with tcp reset", "reject"}
	}
	for _, peer := range peers {
		family := "ip"
		if peer.Addr().Is6() {
			family = "ip6"
		}
		for _, verdict := range verdicts {
			rules = append(rules,
				fmt.Sprintf("iifname %q %s saddr %s %s %s", cluster.Uplink, family, peer, arriving, verdict),
				fmt.Sprintf("oifname %q %s daddr %s %s %s", cluster.Uplink, family, peer, leaving, verdict))
		}
	}
	return Heal + fmt.Sprintf(`table inet partition {
	chain cut {
		%s
	}
	chain input { type filter hook input priority filter; jump cut; }
	chain forward { type filter hook forward priority filter; jump cut; }
	chain output { type filter hook output priority filter; jump cut; }
}
`, strings.Join(rules, "\n\t\t"))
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
