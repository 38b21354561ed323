package plan

import (
	"slices"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// WhyNotSwitch says what keeps the servers from changing their ports or TLS now, or "".
func (s *Snapshot) WhyNotSwitch() string {
	for _, m := range s.Own() {
		if m.Report != nil && !m.Report.SwitchesPorts {
			return "waiting for " + m.Name + " to be replaced, since its agent is too old for that"
		}
	}
	if s.moveRunning() {
		return "waiting for a move of slots to end"
	}
	return ""
}

// Unlinked names a member or Sentinel that runs and does not hear its peers, or "". One that has failed, or that is in a shard
// without a primary, is no evidence about the links.
func (s *Snapshot) Unlinked() string {
	if !s.State.Formed {
		return ""
	}
	s = s.cached()
	for _, m := range slices.Concat(s.Own(), s.SharedSentinels) {
		health := s.syncHealth(m)
		if m.staying() && !s.failing(m) && health.Reason != api.MemberNoPrimary && (!health.OK() || !s.peersAgree(m)) {
			return m.Name
		}
	}
	return ""
}
