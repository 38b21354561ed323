// Package apply writes a source's snapshots and writes to an instance of any shape, each exactly once.
//
// Every primary keeps a bookmark, which changes in the same transaction as its keys. So whichever member is the primary
// later, and whatever it has lost, its bookmark says which writes it has.
package apply

import (
	"crypto/tls"
	"fmt"
	"slices"
	"strconv"
	"sync"

	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/slots"
)

// Target is an instance as a follower finds it.
type Target struct {
	// Primaries serve every slot between them. An instance that is no cluster has one.
	Primaries []Primary
	IsCluster bool
	Password  string
	TLS       *tls.Config
	// IsClosed is true while no client can log in to any member.
	IsClosed bool
}

// Primary is one of a Target's.
type Primary struct {
	Name, Address string
	Slots         slots.Set
	Version       protocol.ServerVersion
	// Replicas counts those that keep up.
	Replicas int
}

// SamePrimaries reports whether connections to one target serve for the other.
func (t Target) SamePrimaries(other Target) bool {
	return slices.EqualFunc(t.Primaries, other.Primaries, func(a, b Primary) bool {
		return a.Address == b.Address && a.Version == b.Version && slices.Equal(a.Slots, b.Slots)
	})
}

// hashTags holds one for each slot.
var hashTags = sync.OnceValue(func() *[slots.Total]int32 {
	var tags [slots.Total]int32
	for tag, missing := int32(1), slots.Total; missing > 0; tag++ {
		if slot := slots.OfKey(strconv.AppendInt(nil, int64(tag), 10)); tags[slot] == 0 {
			tags[slot], missing = tag, missing-1
		}
	}
	return &tags
})

// ownKey names a key of the follower's in a slot.
func ownKey(slot int, name string) string {
	return fmt.Sprintf("{%d}valkeeper-source:%s", hashTags()[slot], name)
}

func cannotHold(format string, args ...any) error {
	return &protocol.FollowerError{Cause: protocol.CannotHold, Message: fmt.Sprintf(format, args...)}
}

func doesNotFit(what string) error {
	return &protocol.FollowerError{Cause: protocol.DoesNotFit, Message: what + ": raise spec.resources.limits.memory, or spec.shards in a cluster"}
}
