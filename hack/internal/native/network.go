//go:build linux

package native

import (
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"valkeeper.dev/valkeeper/hack/internal/cluster"
)

const hubBridge = "br0"

// network edits the network namespace of one machine from outside.
type network struct {
	*netlink.Handle
}

func inNetwork(pid int, edit func(network) error) error {
	namespace, err := netns.GetFromPid(pid)
	if err != nil {
		return err
	}
	defer namespace.Close()
	handle, err := netlink.NewHandleAt(namespace, unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer handle.Close()
	return edit(network{handle})
}

// buildHub makes the bridge that joins the machines. Nothing leads from it to the host or beyond.
func buildHub(pid int, options cluster.Options) error {
	hub := machine{Options: options}
	return inNetwork(pid, func(n network) error {
		attributes := netlink.NewLinkAttrs()
		attributes.Name, attributes.HardwareAddr = hubBridge, hub.hardwareAddress()
		if err := n.LinkAdd(&netlink.Bridge{LinkAttrs: attributes, MulticastSnooping: new(false)}); err != nil {
			return fmt.Errorf("add the bridge: %w", err)
		}
		for _, p := range hub.Plans() {
			if _, err := n.raise("lo", netip.PrefixFrom(p.DNS, p.DNS.BitLen())); err != nil {
				return err
			}
		}
		return n.configure(hubBridge, hub)
	})
}

func connectNode(hubPID, nodePID int, node machine) error {
	err := inNetwork(hubPID, func(n network) error {
		bridge, err := n.LinkByName(hubBridge)
		if err != nil {
			return err
		}
		attributes := netlink.NewLinkAttrs()
		attributes.Name, attributes.MasterIndex = node.Name(), bridge.Attrs().Index
		cable := netlink.NewVeth(attributes)
		cable.PeerName, cable.PeerNamespace = cluster.Uplink, netlink.NsPid(nodePID)
		cable.PeerHardwareAddr = node.hardwareAddress()
		if err := n.LinkAdd(cable); err != nil {
			return fmt.Errorf("add the link: %w", err)
		}
		return n.LinkSetUp(cable)
	})
	if err != nil {
		return err
	}
	return inNetwork(nodePID, func(n network) error {
		if _, err := n.raise("lo"); err != nil {
			return err
		}
		if err := n.configure(cluster.Uplink, node); err != nil {
			return err
		}
		return n.routeToOtherSite(node)
	})
}

// hardwareAddress is fixed, so that the neighbours' caches are still right after a power cycle.
func (m machine) hardwareAddress() net.HardwareAddr {
	site := byte(1)
	if m.Options.SecondSite {
		site = 2
	}
	return net.HardwareAddr{0x02, 0, 0, 0, site, byte(m.Number)}
}

// configure gives a machine its addresses and a route to the pods of every other node.
func (n network) configure(linkName string, m machine) error {
	for _, p := range m.Plans() {
		link, err := n.raise(linkName, netip.PrefixFrom(p.Address(m.Number), p.Machines.Bits()))
		if err != nil {
			return err
		}
		gateways := map[netip.Prefix]netip.Addr{}
		if m.Number != hubNumber {
			gateways[netip.PrefixFrom(p.DNS, 0).Masked()] = p.Address(hubNumber)
		}
		for _, other := range m.Workers() {
			if other.Number != m.Number {
				gateways[p.NodePods(other.Number)] = p.Address(other.Number)
			}
		}
		for destination, gateway := range gateways {
			route := &netlink.Route{LinkIndex: link.Attrs().Index, Dst: ipNet(destination), Gw: gateway.AsSlice()}
			if err := n.RouteAdd(route); err != nil {
				return fmt.Errorf("add a route to %s: %w", destination, err)
			}
		}
	}
	return nil
}

func (n network) raise(linkName string, addresses ...netip.Prefix) (netlink.Link, error) {
	link, err := n.LinkByName(linkName)
	if err != nil {
		return nil, err
	}
	for _, address := range addresses {
		if err := n.AddrAdd(link, &netlink.Addr{IPNet: ipNet(address), Flags: unix.IFA_F_NODAD}); err != nil {
			return nil, fmt.Errorf("add %s to %s: %w", address, linkName, err)
		}
	}
	return link, n.LinkSetUp(link)
}

func ipNet(prefix netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())}
}

func cutLink(hubPID int, name string) error { return editLink(hubPID, name, network.LinkSetDown) }

func removeLink(hubPID int, name string) error { return editLink(hubPID, name, network.LinkDel) }

// editLink accepts that the link is gone: the kernel removes it some time after the node's last process.
func editLink(hubPID int, name string, edit func(network, netlink.Link) error) error {
	err := inNetwork(hubPID, func(n network) error {
		link, err := n.LinkByName(name)
		if err != nil {
			return err
		}
		return edit(n, link)
	})
	if _, gone := errors.AsType[netlink.LinkNotFoundError](err); gone || errors.Is(err, unix.ENODEV) {
		return nil
	}
	return err
}
