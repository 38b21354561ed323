package reconcile

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/state"
)

// Cache is all that outlives a reconcile of one resource. It is lost when the operator restarts, so nothing in it may be
// needed for a right result.
//
// A repair can run while the bundle is synced. The two use different groups of fields.
type Cache struct {
	// Loading and storing the state use these.

	// checkpoint outlasts the deletion of the state together with the Secret that holds its copy.
	checkpoint state.Checkpoint
	// stateVersion is that of the state as this operator last wrote it.
	stateVersion uint64
	validation   validation
	trend        trend

	// Observing and taking steps use these.

	// resizeRefused holds, by pod, the size that the API server would not resize it to.
	resizeRefused map[types.UID]resizeRefusal
	// mayBeOverruled is what the last poll showed of Sentinels replacing the recorded primary.
	mayBeOverruled bool
	// shortages holds the StatefulSets that lack a pod, by name.
	shortages map[string]shortage
	// vacantSince holds when each shard that has no primary was first seen so.
	vacantSince map[int]time.Time

	// Dry runs and syncing the bundle use these.

	// credentials outlast the deletion of both Secrets that hold them.
	credentials state.Credentials
	// bundle outlasts the deletion of its Secret, and with it the last good rules of users.
	bundle *protocol.Bundle
	// publishedAt is when the bundle last changed.
	publishedAt time.Time
	// reissuedAt is when the bundle was last given a new generation for agents that had other keys.
	reissuedAt time.Time
	// settingsErrors and ruleErrors hold what servers have said, so that no question is asked twice.
	settingsErrors, ruleErrors map[string]string

	// The assessment and the status use these.

	silence         silence
	wholeSince      time.Time
	statusChangedAt time.Time
	// dipSince is when a change began to leave no member ready, or zero.
	dipSince time.Time
	// message is what the instance has been doing or waiting for since messageSince.
	message      string
	messageSince time.Time
}

// NewCache returns the cache of a resource that this operator sees for the first time.
func NewCache(now time.Time) *Cache {
	return &Cache{
		resizeRefused: map[types.UID]resizeRefusal{}, shortages: map[string]shortage{}, vacantSince: map[int]time.Time{},
		statusChangedAt: now,
	}
}
