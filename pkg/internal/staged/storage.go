package staged

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"
)

// Storage is the adding, removing or replacing of volumes. The planner's roll does the work.
const Storage Kind = "Storage"

// The stages of a change of storage. None waits for every pod, since the change may be what lets one start.
const (
	PrepareStorage Stage = "Prepare"
	ReplaceStorage Stage = "Replace"
	CleanUpStorage Stage = "CleanUp"
)

// StorageFacts compare the members with the accepted spec.
type StorageFacts struct {
	// Wanted identifies the volumes of that spec.
	Wanted string
	// ComesOrGoes is true when that spec is the first to have storage, or to lack it.
	ComesOrGoes bool
	// Misfits are the claims that an edit has made obsolete, as far as can be told now.
	Misfits []types.UID
	// OldSets counts the StatefulSets that would make other volumes. OldPods counts the pods that have a volume and are to have
	// none, or the reverse.
	OldSets, OldPods int
	// Pending counts the members that have yet to work on the wanted storage, of Members.
	Pending, Members int
	// Leftovers counts the obsolete claims that still exist.
	Leftovers int
}

var storageProcedure = procedure{
	kind: Storage, title: "changing the storage",
	stages: []stage{
		{name: PrepareStorage, doing: "StatefulSets get the new claim template", obstacle: func(_ Change, f Facts) obstacle {
			return remaining(f.Storage.OldSets, "%d to go")
		}},
		{name: ReplaceStorage, doing: "members are replaced one at a time", obstacle: func(_ Change, f Facts) obstacle {
			return remaining(f.Storage.Pending, fmt.Sprintf("%%d of %d to go", f.Storage.Members))
		}},
		{name: CleanUpStorage, doing: "old volumes are deleted", obstacle: func(_ Change, f Facts) obstacle {
			return remaining(f.Storage.Leftovers, "%d to go")
		}},
	},
	steer: func(c Change, f Facts) Change {
		storage := f.Storage
		isDue := storage.ComesOrGoes || len(storage.Misfits)+storage.OldPods > 0
		switch {
		case c.Stage == "" && isDue, c.Stage != "" && c.Target != storage.Wanted:
			c.Stage, c.Target, c.Claims = PrepareStorage, storage.Wanted, storage.Misfits
		// A StatefulSet may yet make a claim from its old template. Later ones are not judged, or a webhook that alters claims
		// would have them replaced for ever.
		case c.Stage == PrepareStorage:
			c.Claims = slices.Compact(slices.Sorted(slices.Values(slices.Concat(c.Claims, storage.Misfits))))
		case c.Stage == CleanUpStorage && storage.OldPods > 0:
			c.Stage = ReplaceStorage
		}
		return c
	},
}

func remaining(count int, format string) obstacle {
	if count == 0 {
		return obstacle{}
	}
	return obstacle{what: fmt.Sprintf(format, count)}
}
