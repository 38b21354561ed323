package audit

import (
	"fmt"
	"time"
)

// pause is the silence that ends a reign. No role goes away and comes back twice in less.
const pause = time.Second

// reign is the writes of one tag that one server acknowledged without a pause, in order.
type reign []Write

func reigns(writes []Write) []reign {
	var all []reign
	latest := map[[2]string]int{}
	for _, w := range writes {
		key := [2]string{w.Tag, w.Server}
		i, found := latest[key]
		if !found || w.Acked.Sub(all[i].end()) > pause {
			i, all = len(all), append(all, nil)
			latest[key] = i
		}
		all[i] = append(all[i], w)
	}
	return all
}

func (r reign) end() time.Time { return r[len(r)-1].Acked }

// overlap is for how long a reign went on within a later one. It counts only writes that were sent after the later
// one's first was acknowledged, so a slow reply is no overlap. All nodes share the host's clock.
func (r reign) overlap(later reign) (longest time.Duration) {
	for _, w := range r {
		if within(w.Sent, later[0].Acked, later.end()) {
			longest = max(longest, w.Sent.Sub(later[0].Acked))
		}
	}
	return longest
}

// twoWriters takes the writes in the order of their acknowledgement.
func (h History) twoWriters(writes []Write) (errs []error) {
	var allowed time.Duration
	if h.Cluster {
		allowed = h.FailureTimeout
	}
	all := reigns(writes)
	for i, earlier := range all {
		for _, later := range all[i+1:] {
			if earlier[0].Tag != later[0].Tag {
				continue
			}
			if overlap := earlier.overlap(later); overlap > allowed && !h.ranOn(earlier, later) {
				errs = append(errs, fmt.Errorf("%s and %s both acknowledged writes for %s from %s",
					earlier[0].Member, later[0].Member, overlap.Round(time.Millisecond), Clock(later[0].Acked)))
			}
		}
	}
	return errs
}

// ranOn tells whether the earlier reign is that of a pod which was force-deleted while it lasted.
func (h History) ranOn(earlier, later reign) bool {
	return h.anyFault(func(f Fault) bool {
		return f.is(ForceDeletion, DiskLoss) && f.hits(earlier[0].Member) &&
			earlier[0].Acked.Before(f.Struck) && f.Began.Before(later[0].Acked)
	})
}
