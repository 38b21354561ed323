package plan

import (
	"cmp"
	"fmt"
	"path"
	"strings"

	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/spec"
)

func cannotRead(older, newer protocol.ServerVersion) string {
	return fmt.Sprintf("Valkey %s cannot read all that %s writes; set spec.image back", older, newer)
}

// downgrade says why a member on the wanted image must not take over from the others, or "". A newer replica is no
// reason: it holds nothing that its primary does not, so an upgrade can be taken back until the first handover.
func (s *Snapshot) downgrade(m Member) string {
	if m.Report == nil || m.Pod == nil || m.Pod.Stamp.Revision != s.spec().ServerShape().Stamp().Revision {
		return ""
	}
	if m.Report.Copy.Skipped {
		if primary, ok := s.Shards[m.Shard].Primary(); ok && primary.Report.Version.Release() > m.Report.Version.Release() {
			return fmt.Sprintf("Valkey %s does not know commands that clients send to %s, and its log names them; set spec.image back, "+
				"or stop using them and the change goes on", m.Report.Version, primary.Report.Version)
		}
	}
	for _, other := range s.Members() {
		newer := other.Report != nil && other.Report.Version.Major() > m.Report.Version.Major() && other.Report.Copy.Term != 0
		if newer && (other.Report.Primary || !s.Shards[other.Shard].Led()) {
			return cannotRead(m.Report.Version, other.Report.Version)
		}
	}
	return ""
}

// loneDowngrade says why a member that is alone with its volume must not try the wanted image, or "". No replica can try
// it first, so this goes by the tags, as long as the present one tells the truth.
func (s *Snapshot) loneDowngrade(wanted spec.Spec) string {
	if wanted.ShardSize() > 1 || !wanted.Persistent() || !s.State.Formed {
		return ""
	}
	from, to := taggedVersion(s.spec().Image), taggedVersion(wanted.Image)
	for _, shard := range s.Shards {
		if writer := s.writtenBy(shard); writer.Major() == from.Major() && to.Major() != 0 && to.Major() < from.Major() {
			return cannotRead(to, writer)
		}
	}
	return ""
}

// writtenBy returns the version that has written a lone member's data. While the member is away, that is the tag of the
// last image that worked, unless an agent has given it the lie.
func (s *Snapshot) writtenBy(shard Set) protocol.ServerVersion {
	if primary, ok := shard.Primary(); ok {
		return primary.Report.Version
	}
	tagged := taggedVersion(s.State.ProvenServer.Image)
	if heard := cmp.Or(shard.Members[0].Report, shard.Members[0].LastReport); heard != nil && heard.Version.Major() != tagged.Major() {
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
