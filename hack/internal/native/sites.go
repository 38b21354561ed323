//go:build linux

package native

import (
	"errors"
	"fmt"

	"github.com/vishvananda/netlink"

	"valkeeper.dev/valkeeper/hack/internal/cluster"
)

// siteLink is either end of the cable between the bridges of two clusters.
const siteLink = "site"

// OtherSite is the plan of a cluster that this one can be linked to.
func (m machine) OtherSite() plan {
	if m.Options.SecondSite {
		return ipv4Plan
	}
	return secondSitePlan()
}

// routeToOtherSite leads nowhere until there is a link. A node gets the routes as it starts, so they outlast a power cycle.
func (n network) routeToOtherSite(node machine) error {
	if node.Options.IPFamily != cluster.IPv4 {
		return nil
	}
	uplink, err := n.LinkByName(cluster.Uplink)
	if err != nil {
		return err
	}
	other, index := node.OtherSite(), uplink.Attrs().Index
	if err := n.RouteAdd(&netlink.Route{LinkIndex: index, Dst: ipNet(other.Machines), Scope: netlink.SCOPE_LINK}); err != nil {
		return fmt.Errorf("add a route to %s: %w", other.Machines, err)
	}
	// The kube-proxy of its first node plays the load balancers.
	if err := n.RouteAdd(&netlink.Route{LinkIndex: index, Dst: ipNet(other.LoadBalancers), Gw: other.Address(1).AsSlice()}); err != nil {
		return fmt.Errorf("add a route to %s: %w", other.LoadBalancers, err)
	}
	return nil
}

// Link joins the bridges of two clusters, in place of any link that either has. It goes with either cluster.
func (p *Provider) Link(other cluster.Provider) error {
	peer, isNative := other.(*Provider)
	if !isNative {
		return cluster.ErrCannotLink
	}
	near, nearPID, nearErr := p.runningHub()
	far, farPID, farErr := peer.runningHub()
	if err := errors.Join(nearErr, farErr); err != nil {
		return err
	}
	if !canLink(near.Options, far.Options) {
		return cluster.ErrCannotLink
	}
	if err := errors.Join(removeLink(nearPID, siteLink), removeLink(farPID, siteLink)); err != nil {
		return err
	}
	attributes := netlink.NewLinkAttrs()
	attributes.Name = siteLink
	cable := netlink.NewVeth(attributes)
	cable.PeerName, cable.PeerNamespace = siteLink, netlink.NsPid(farPID)
	if err := inNetwork(nearPID, func(n network) error { return n.LinkAdd(cable) }); err != nil {
		return fmt.Errorf("add the link: %w", err)
	}
	return errors.Join(inNetwork(nearPID, network.bridgeSiteLink), inNetwork(farPID, network.bridgeSiteLink))
}

func canLink(a, b cluster.Options) bool {
	return a.SecondSite != b.SecondSite && a.IPFamily == cluster.IPv4 && b.IPFamily == cluster.IPv4
}

func (p *Provider) runningHub() (hub machine, pid int, err error) {
	if hub, err = readMachine(machine{State: p.state}.Path()); err == nil {
		pid, err = hub.pid()
	}
	return hub, pid, err
}

func (n network) bridgeSiteLink() error {
	bridge, err := n.LinkByName(hubBridge)
	if err != nil {
		return err
	}
	end, err := n.raise(siteLink)
	if err != nil {
		return err
	}
	return n.LinkSetMaster(end, bridge)
}
