package member

import (
	"bytes"
	"context"
	"errors"
	"os"

	"valkeeper.dev/valkeeper/pkg/agent/pod"
	"valkeeper.dev/valkeeper/pkg/plan/election"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/slots"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

// lookAtCluster describes the cluster, with where the server sends clients for each of its peers.
func (a *agent) lookAtCluster(ctx context.Context, bundle *protocol.Bundle) (*protocol.ClusterView, error) {
	view, err := a.server.Cluster(ctx)
	if err != nil {
		return nil, err
	}
	self, _ := bundle.Member(a.Name)
	view.Self.Client = a.clientEndpoint(self)
	conf, _ := os.ReadFile(a.volume.path(nodesFile)) // Without it the peers are not ready, but the server still runs.
	heard := valkey.ParseClientEndpoints(string(conf))
	for i, peer := range view.Peers {
		view.Peers[i].Client = heard[peer.ID]
	}
	return view, nil
}

// dropStaleImports clears the marks of a key-by-key move before a server starts that has a successor. Finding such a
// move finished, the server would take a new epoch and with it all its old slots, whose keys the successor then deletes.
// The best copy keeps its marks, or its server would delete the keys that have arrived.
func (a *agent) dropStaleImports(ctx context.Context, bundle *protocol.Bundle) error {
	a.acting.Lock()
	defer a.acting.Unlock()
	path := a.volume.path(nodesFile)
	conf, _ := os.ReadFile(path) // The server complains of a file that it cannot read.
	cleared := valkey.WithoutImports(conf)
	if len(cleared) == len(conf) {
		return nil
	}
	_, others := a.self(bundle)
	self := election.Member{Name: a.Name, Report: &protocol.Report{Copy: a.volume.copy()}}
	if !append(a.peers.Survey(ctx, others, bundle.Keys), self).Outdone(a.Name) {
		return nil
	}
	a.Log.Info("leaving a move of slots to the successor")
	return pod.WriteFile(path, cleared)
}

// fitNodesFile keeps a server from calling nodes that are no members. A volume that was copied from a running cluster
// would lead it there, and with the same node ID it would be taken for the original. It also lets a server start on the
// file of a later minor version.
func (a *agent) fitNodesFile(bundle *protocol.Bundle) error {
	path := a.volume.path(nodesFile)
	conf, _ := os.ReadFile(path) // The server complains of a file that it cannot read.
	var ips []string
	for _, member := range bundle.Members {
		ips = append(ips, member.IP)
	}
	fitted := valkey.WithOnlyAddresses(conf, ips)
	if !bytes.Equal(fitted, conf) {
		a.Log.Info("forgetting the addresses in nodes.conf that no member has")
	}
	if !a.version.AtLeast("9.1") {
		fitted = valkey.WithoutZones(fitted)
	}
	if bytes.Equal(fitted, conf) {
		return nil
	}
	return pod.WriteFile(path, fitted)
}

func (a *agent) clusterOrder(ctx context.Context, order protocol.Order, s state) error {
	switch {
	case len(order.Meet) > 0:
		return a.meet(ctx, order.Meet)
	case len(order.Forget) > 0:
		return each(order.Forget, func(id string) error { return a.server.Forget(ctx, id) })
	case !s.primary():
		return protocol.Refuse("it is not a primary")
	case len(order.Claim) > 0:
		return a.claim(ctx, order.Claim, s.cluster)
	case order.Export != nil:
		return a.startExport(ctx, *order.Export, s)
	case len(order.CloseSlots) > 0:
		return each(order.CloseSlots, func(slot int) error { return a.server.CloseSlot(ctx, slot) })
	case order.Outrank != 0:
		return a.outrank(ctx, order.Outrank, s)
	}
	return protocol.Refuse("this agent does not know the order")
}

func each[T any](items []T, do func(T) error) error {
	var errs []error
	for _, item := range items {
		errs = append(errs, do(item))
	}
	return errors.Join(errs...)
}

// meet introduces the server to other members. One MEET to a stranger would merge two clusters, so each address must
// first prove, just now, that it belongs to this instance.
func (a *agent) meet(ctx context.Context, names []string) error {
	bundle := a.bundles.Current()
	var members []protocol.Member
	for _, name := range names {
		if member, ok := bundle.Member(name); ok {
			members = append(members, member)
		}
	}
	var errs []error
	for i, peer := range a.peers.Survey(ctx, members, bundle.Keys) {
		if peer.Report != nil && peer.Report.State == protocol.Running {
			errs = append(errs, a.server.Meet(ctx, members[i].IP))
		}
	}
	return errors.Join(errs...)
}

// found gives the first primary of a new cluster's shard its slots.
func (a *agent) found(ctx context.Context, bundle *protocol.Bundle, order protocol.Promote) error {
	cluster := a.read().cluster
	if cluster == nil || len(order.Slots) == 0 || len(cluster.Self.Slots) > 0 {
		return nil
	}
	return a.beginCluster(ctx, bundle, order.Slots)
}

func (a *agent) beginCluster(ctx context.Context, bundle *protocol.Bundle, add slots.Set) error {
	a.update(func(s *state) { s.founding = true })
	if err := a.keepGates(ctx); err != nil {
		return err
	}
	if len(a.read().cluster.Peers) == 0 {
		self, _ := a.self(bundle)
		_ = a.server.SetEpoch(ctx, self.Shard+1) // It only saves time, and is refused once a handshake has begun.
	}
	if len(add) == 0 {
		return nil
	}
	return a.server.AddSlots(ctx, add)
}

// claim takes slots whose owner is gone, or that have none.
func (a *agent) claim(ctx context.Context, wanted slots.Set, cluster *protocol.ClusterView) error {
	wanted = wanted.Without(cluster.Self.Slots)
	if len(wanted) == 0 {
		return nil
	}
	unassigned := wanted
	for _, peer := range cluster.Peers {
		unassigned = unassigned.Without(peer.Slots)
	}
	if stale := wanted.Without(unassigned); len(stale) > 0 {
		if err := a.server.UnassignSlots(ctx, stale); err != nil {
			return err
		}
	}
	if err := a.server.AddSlots(ctx, wanted); err != nil {
		return err
	}
	return a.server.BumpEpoch(ctx)
}

// outrank takes a new epoch with no vote. That would take back slots which are changing hands, so none may be.
func (a *agent) outrank(ctx context.Context, epoch int64, s state) error {
	switch {
	case s.cluster.Self.Epoch >= epoch:
		return nil
	case s.stopping || s.move.Running || !s.cluster.OK:
		return protocol.Refuse("its slots may be changing hands")
	}
	return a.server.BumpEpoch(ctx)
}
