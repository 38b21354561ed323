package sim

import (
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

// views is what valkey.Conn.Watched makes of the Sentinel's replies.
func (s *sentinel) views(groups []protocol.Group) []protocol.GroupView {
	if s.memory == nil || len(groups) == 0 {
		return nil
	}
	primary, members := s.primary(), groups[0].Members
	view := protocol.GroupView{
		Name: s.group.Name, Primary: protocol.NameAt(members, s.memory.Primary), Epoch: s.memory.ConfigEpoch,
		FailingOver: s.failover != nil, Healthy: true, Choice: s.choice(),
	}
	if primary.member == s.memory.Primary.Host {
		isUp, isLinked := s.failover == nil && primary.primary && !s.isDown(primary), primary.connected || s.mayBeConnected(primary)
		view.Healthy, view.Unlinked = isUp && isLinked, isUp && !isLinked
		view.LastPong = s.w.since(primary.pongAt)
	}
	for _, known := range s.servers {
		switch _, isMember := protocol.Find(members, known.member); {
		case s.isDown(known):
			view.Down = append(view.Down, endpointOf(known.member))
		case known == primary:
		case !isMember:
			view.Strangers++
		case known.connected && !known.primary && known.infoAt != never:
			view.Candidates = append(view.Candidates, known.member)
			if known.priority == valkey.PreferredPriority {
				view.Preferred = append(view.Preferred, known.member)
			}
		}
	}
	s.eachPeer(func(*sentinel) { view.Peers++ })
	return []protocol.GroupView{view}
}

// mayBeConnected reports whether a server that does not answer has closed no connection either.
func (s *sentinel) mayBeConnected(known *watched) bool {
	p := s.w.kube.pods[known.member]
	if p == nil || p.node == nil || s.w.path(s.pod.node.host, p.node.host).rejects > 0 {
		return false
	}
	return !s.w.connects(s.pod.node.host, p.node.host) || p.server != nil && p.server.alive && p.server.gates.Open && p.server.tls == s.tls
}

// choice is known early if there is one replica, and not at all once the Sentinel has voted in a later epoch.
func (s *sentinel) choice() protocol.Choice {
	f := s.failover
	if f == nil || f.promoted || s.memory.LeaderEpoch > f.epoch {
		return protocol.Choice{}
	}
	for _, known := range s.servers {
		if known == f.chosen || known != f.from && len(s.servers) == 2 {
			return protocol.Choice{Member: known.member, Epoch: f.epoch}
		}
	}
	return protocol.Choice{}
}
