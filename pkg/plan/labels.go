package plan

import (
	"fmt"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

// syncRoleLabels moves the role labels. An old primary loses its label first, so that no Service ever has two.
func (p *planner) syncRoleLabels() {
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
	if role != m.Pod.Role {
		p.routine(m, Label{role}, fmt.Sprintf("labelling %s as %q", m.Name, role))
	}
	if m.Report != nil && m.Report.Demoted && role != api.RolePrimary {
		p.routine(m, Order{Order: protocol.Order{Dismiss: true}}, "clients no longer go to "+m.Name)
	}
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
