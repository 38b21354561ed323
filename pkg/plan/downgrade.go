package plan

import (
	"cmp"
	"fmt"
	"path"
	"strings"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/spec"
)

func cannotRead(older, newer protocol.ServerVersion) string {
	return fmt.Sprintf("Valkey %s cannot read all that %s writes; set spec.image back", older, newer)
}

// downgrade returns why a member on the wanted image must not take over from the others. A newer replica is no reason: it
// holds nothing that its primary does not, so an upgrade can be taken back until the first handover.
func (s *Snapshot) downgrade(m Member) Health {
	if m.Report == nil || m.Pod == nil {
		return Health{}
	}
	why := s.tooOld(m)
	if why == "" || m.Pod.Stamp.Revision != s.wantedRevision(canaryShard).Revision {
		return Health{}
	}
	return Health{api.MemberDowngrade, why}
}

// tooOld says why a member's server cannot hold what another has written, or "".
func (s *Snapshot) tooOld(m Member) string {
	version := m.Report.Version
	if m.Report.Copy.Skipped {
		primary, ok := s.Shards[m.Shard].Primary()
		if ok && primary.Report.Version.Release() > version.Release() {
			return fmt.Sprintf("Valkey %s does not know commands that clients send to %s, and its log names them; set spec.image back, "+
				"or stop using them and the change goes on", version, primary.Report.Version)
		}
	}
	for _, other := range s.Members() {
		r := other.Report
		if r == nil || r.Version == version {
			continue
		}
		holdsNewerData := r.Version.Major() > version.Major() && r.Copy.Term != 0
		if holdsNewerData && (r.Primary || !s.Shards[other.Shard].Led()) {
			return cannotRead(version, r.Version)
		}
	}
	return ""
}

// loneDowngrade says why a member with a volume and no replica must not get the wanted image, or "". A new image is
// normally tested on a replica first. Without one, this compares the image tags, unless the present tag is known to be wrong.
func (s *Snapshot) loneDowngrade(wanted spec.Spec) string {
	if wanted.ShardSize() > 1 || !wanted.Persistent() || !s.State.Formed {
		return ""
	}
	from, to := taggedVersion(s.spec().Image), taggedVersion(wanted.Image)
	for _, shard := range s.Shards {
		writer := s.writtenBy(shard)
		tagIsTrue := writer.Major() == from.Major()
		if tagIsTrue && to.Major() != 0 && to.Major() < from.Major() {
			return cannotRead(to, writer)
		}
	}
	return ""
}

// writtenBy returns the version that has written a lone member's data. While the member is away, that is the tag of the
// last image that worked. It returns "" if the agent last reported another major version.
func (s *Snapshot) writtenBy(shard Set) protocol.ServerVersion {
	if primary, ok := shard.Primary(); ok {
		return primary.Report.Version
	}
	tagged := taggedVersion(s.State.ProvenServer.Image)
	heard := cmp.Or(shard.Members[0].Report, shard.Members[0].LastReport)
	if heard != nil && heard.Version.Major() != tagged.Major() {
		return ""
	}
	return tagged
}

// taggedVersion returns the version that an image's tag starts with, such as 8.1 for valkey/valkey:8.1-alpine.
func taggedVersion(image string) protocol.ServerVersion {
	name, _, _ := strings.Cut(image, "@")
	_, tag, _ := strings.Cut(path.Base(name), ":")
	version, _, _ := strings.Cut(tag, "-")
	return protocol.ServerVersion(version)
}
