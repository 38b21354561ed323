package protocol

import (
	"maps"
	"reflect"
	"slices"
)

// Agents compare their reports many times a second, so these comparisons are written out. A test changes each field in turn.

// SameNews reports whether two reports differ only in what changes all the time: the Gauges, and a group's LastPong and Writer.
func (r *Report) SameNews(other *Report) bool {
	return r.SameButForSlots(other) && (r.Cluster == nil || r.Cluster.sameSlots(other.Cluster))
}

// SameButForSlots is SameNews for a caller that can wait to hear who has which slot.
func (r *Report) SameButForSlots(o *Report) bool {
	return o != nil && r.sameServer(o) && r.sameRole(o) && r.Copy.equal(&o.Copy) && r.Cluster.sameButForSlots(o.Cluster) &&
		slices.EqualFunc(r.Groups, o.Groups, sameGroup) && slices.EqualFunc(r.Notices, o.Notices, sameNotice)
}

func (r *Report) sameServer(o *Report) bool {
	return r.Member == o.Member && r.Generation == o.Generation && r.State == o.State && r.Version == o.Version &&
		r.Problem == o.Problem && r.DiskProblem == o.DiskProblem && r.StillWritable == o.StillWritable &&
		r.Busy == o.Busy && r.Overdue == o.Overdue && r.HoldsWrites == o.HoldsWrites && r.Compacting == o.Compacting &&
		r.RestartNeeded == o.RestartNeeded && r.Stopping == o.Stopping && r.Open == o.Open && r.Restore == o.Restore &&
		r.SwitchesPorts == o.SwitchesPorts && r.HeedsSentinels == o.HeedsSentinels &&
		r.Access == o.Access && r.AdmitsFollower == o.AdmitsFollower && r.Superseded == o.Superseded && r.Follower == o.Follower &&
		maps.Equal(r.RejectedAccounts, o.RejectedAccounts)
}

func (r *Report) sameRole(o *Report) bool {
	return r.Primary == o.Primary && r.Accepting == o.Accepting && r.Claiming == o.Claiming && r.Why == o.Why &&
		r.AwaitsFirstLease == o.AwaitsFirstLease &&
		r.WantsVouch == o.WantsVouch && r.Demoted == o.Demoted && r.Revocable == o.Revocable && r.Revoked == o.Revoked &&
		r.Following == o.Following && r.Linked == o.Linked && r.Silence == o.Silence && r.Syncing == o.Syncing &&
		r.SyncProblem == o.SyncProblem && r.Takeover == o.Takeover && r.LeftBehind == o.LeftBehind && r.Stranded == o.Stranded
}

func (c *Copy) equal(o *Copy) bool {
	return c.Term == o.Term && c.Stream == o.Stream && c.Live == o.Live && c.WasPrimary == o.WasPrimary &&
		slices.Equal(c.InSync, o.InSync) && slices.Equal(c.Missed, o.Missed) && c.MissedOffset == o.MissedOffset &&
		c.Skipped == o.Skipped && c.SavedOffset == o.SavedOffset && c.Written == o.Written && c.Periodic == o.Periodic &&
		c.UnlinkedAt == o.UnlinkedAt && c.Unsaved == o.Unsaved && c.Damaged == o.Damaged
}

func (v *ClusterView) sameButForSlots(o *ClusterView) bool {
	if v == nil || o == nil {
		return v == o
	}
	return v.OK == o.OK && v.Founding == o.Founding && v.Move == o.Move && v.LastMove == o.LastMove && sameNode(v.Self, o.Self) && slices.EqualFunc(v.Peers, o.Peers, sameNode)
}

func (v *ClusterView) sameSlots(o *ClusterView) bool {
	same := func(a, b ClusterNode) bool { return slices.Equal(a.Slots, b.Slots) }
	return same(v.Self, o.Self) && slices.EqualFunc(v.Peers, o.Peers, same) && maps.Equal(v.Importing, o.Importing) && maps.Equal(v.Migrating, o.Migrating)
}

func sameNode(a, b ClusterNode) bool {
	return a.ID == b.ID && a.PrimaryID == b.PrimaryID && a.Connected == b.Connected && a.Failing == b.Failing &&
		a.Unanswered == b.Unanswered && a.Epoch == b.Epoch && a.Replaced == b.Replaced && a.Client == b.Client
}

func sameGroup(a, b GroupView) bool {
	return a.Name == b.Name && a.Primary == b.Primary && a.Epoch == b.Epoch && a.Healthy == b.Healthy && a.FailingOver == b.FailingOver &&
		a.Unlinked == b.Unlinked && a.Choice == b.Choice &&
		a.Peers == b.Peers && a.Strangers == b.Strangers &&
		slices.Equal(a.Candidates, b.Candidates) && slices.Equal(a.Preferred, b.Preferred) && slices.Equal(a.Down, b.Down)
}

func sameNotice(a, b Notice) bool {
	return a.At == b.At && a.OverwrittenBy == b.OverwrittenBy && a.Relief == b.Relief && slices.Equal(a.Reverted, b.Reverted) &&
		(a.Busy == b.Busy || reflect.DeepEqual(a.Busy, b.Busy))
}
