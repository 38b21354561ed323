package plan

import (
	"fmt"
	"slices"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

// syncRoleLabels moves the role labels. An old primary loses its label first, so that no Service ever has two.
//
// Each label changes the endpoints of a Service or two, and kube-proxy takes the first change at once and the rest a second
// later. So one write that moves the client Service comes before them all.
func (p *planner) syncRoleLabels() {
	if p.State.Formed && !p.arch().sharded() {
		for _, m := range p.Members() {
			if m.Pod != nil && m.Pod.Role != api.RolePrimary && p.role(m) == api.RolePrimary {
				p.routine(m, Route{}, "routing clients to "+m.Name)
			}
		}
	}
	for _, m := range p.Members() {
		if m.Pod != nil && m.Pod.Role == api.RolePrimary {
			p.syncRoleLabel(m)
		}
	}
	for _, m := range p.Members() {
		if m.Pod != nil && m.Pod.Role != api.RolePrimary {
			p.syncRoleLabel(m)
		}
	}
}

func (p *planner) syncRoleLabel(m Member) {
	role := p.role(m)
	if role == "" && p.isHalfwayThroughPromotion(m) {
		return
	}
	if role != m.Pod.Role {
		p.routine(m, Label{role}, fmt.Sprintf("labelling %s as %q", m.Name, role))
	}
	if m.Report != nil && m.Report.Demoted && role != api.RolePrimary {
		p.routine(m, Order{Order: protocol.Order{Dismiss: true}}, "clients no longer go to "+m.Name)
	}
}

// isHalfwayThroughPromotion reports whether a member's label is about to change again, so that a change now would only delay that one.
func (s *Snapshot) isHalfwayThroughPromotion(m Member) bool {
	if m.Report == nil || s.arch().sharded() {
		return false
	}
	shard := s.Shards[m.Shard]
	if m.Pod.Role != api.RolePrimary {
		return m.Report.Claiming && m.Report.Copy.Live
	}
	hasHeir := slices.ContainsFunc(shard.Members, func(other Member) bool { return other.Name != m.Name && other.staying() && other.Report.Copy.Live })
	return m.Report.Demoted && !m.Report.Open && !shard.Led() && hasHeir
}

// role returns the label that routes Services to a pod.
func (s *Snapshot) role(m Member) api.Role {
	if m.Shard == NoShard {
		return api.RoleSentinel
	}
	primary, hasPrimary := s.Shards[m.Shard].Primary()
	mayServeUnseen := m.unseen() || m.Report != nil && m.Report.State == protocol.Unresponsive
	isLiveReplica := m.Running() && m.Report.Copy.Live && !m.Report.Primary
	switch {
	case hasPrimary && s.mayBeSuperseded(s.Shards[m.Shard], primary):
		return m.Pod.Role
	case hasPrimary && primary.Name == m.Name:
		return api.RolePrimary
	case hasPrimary && m.Pod.Role == api.RolePrimary && !m.Running():
		return ""
	case mayServeUnseen:
		return m.Pod.Role // Clients may reach a member that the operator cannot.
	case isLiveReplica && (m.Report.Linked || !hasPrimary):
		return api.RoleReplica
	}
	return ""
}
