package member

import "valkeeper.dev/valkeeper/pkg/internal/agent/membercore"

// After an atomic move the source deletes the moved keys in one loop, and answers no one meanwhile. So slots go a portion at
// a time. The bounds keep that loop to about a tenth of a second on a whole core.
const (
	keysPerMove  = 20_000
	bytesPerMove = 64 << 20
	// slotsPerCount bounds the slots whose keys are counted at once.
	slotsPerCount = 2048
	// mostHalvings is how often failures in a row halve a portion.
	mostHalvings = membercore.MostExportFailures
)

// portion is the first slots of a set, which are to be moved together.
type portion struct {
	slots int
	// keyByKey is for a single slot with too many keys to delete at once, or that keeps failing to move whole.
	keyByKey bool
}

// nextPortion takes the number of keys in each slot, and the memory that a key takes on average.
func nextPortion(counts []int64, bytesPerKey int64, failures int) portion {
	if counts[0] > 2*keysPerMove {
		return portion{slots: 1, keyByKey: true}
	}
	room := min(keysPerMove, bytesPerMove/max(bytesPerKey, 1)) >> min(failures, mostHalvings)
	taken := 1
	for room -= counts[0]; taken < len(counts) && counts[taken] <= room; taken++ {
		room -= counts[taken]
	}
	return portion{slots: taken, keyByKey: taken == 1 && failures >= mostHalvings/2}
}
