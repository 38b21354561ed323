package audit

import (
	"strings"
	"testing"
	"time"
)

const a, b, otherShard = "cache-0-0", "cache-0-1", "cache-1-0"

func at(second float64) time.Time { return time.Unix(0, int64(second*float64(time.Second))) }

func fault(kind Kind, from, to float64, hit ...string) Fault {
	return Fault{Kind: kind, Hit: hit, Began: at(from), Struck: at(from), Ended: at(to)}
}

// acks returns ten confirmed writes a second.
func acks(member string, from, to float64) (writes []Write) {
	for second := from; second < to; second += 0.1 {
		writes = append(writes, Write{Member: member, Server: member, Sent: at(second), Acked: at(second + 0.001), Confirmed: true})
	}
	return writes
}

func expect(t *testing.T, h History, want string) []Loss {
	t.Helper()
	h.Members, h.FailureTimeout = []string{a, b, otherShard}, 3*time.Second
	losses, err := Judge(h)
	if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
		t.Errorf("got the error %v, want %q", err, want)
	}
	return losses
}

func TestLosses(t *testing.T) {
	memory, storage, cluster := History{}, History{Storage: true}, History{Storage: true, Cluster: true}
	replicaCut := fault(Cut, 5, 30, b)
	for name, c := range map[string]struct {
		history   History
		faults    []Fault
		when      float64
		confirmed bool
		want      Cause
	}{
		"no fault":                      {memory, nil, 10, false, Forbidden},
		"a roll":                        {memory, []Fault{fault(Change, 5, 20, a, b)}, 10, false, Forbidden},
		"a deletion":                    {memory, []Fault{fault(Deletion, 10, 10, a)}, 10, false, Forbidden},
		"at a crash":                    {storage, []Fault{fault(Crash, 10, 10, a)}, 9.5, false, Tail},
		"at a crash, confirmed":         {memory, []Fault{fault(Crash, 10, 10, a)}, 9.5, true, Forbidden},
		"long before a crash":           {memory, []Fault{fault(Crash, 10, 10, a)}, 8, false, Forbidden},
		"at another shard's crash":      {memory, []Fault{fault(Crash, 10, 10, otherShard)}, 10, false, Forbidden},
		"before the fence":              {storage, []Fault{fault(Cut, 10, 30, a)}, 13, false, Tail},
		"after the fence":               {memory, []Fault{fault(Cut, 10, 30, a)}, 16, false, Forbidden},
		"both lose power":               {storage, []Fault{fault(PowerCut, 10, 20, a, b)}, 8.5, true, NotOnDisk},
		"both lose power, much later":   {storage, []Fault{fault(PowerCut, 10, 20, a, b)}, 7, true, Forbidden},
		"one loses power":               {storage, []Fault{fault(PowerCut, 10, 20, a)}, 9.5, true, Forbidden},
		"replica cut, then power lost":  {storage, []Fault{replicaCut, fault(PowerCut, 8, 20, a)}, 5.5, false, Unnoticed},
		"the same, once it was noticed": {storage, []Fault{replicaCut, fault(PowerCut, 20, 30, a)}, 12, false, Forbidden},
		"replica cut, and nothing else": {storage, []Fault{replicaCut}, 5.5, false, Forbidden},
		"only copy, memory":             {memory, []Fault{replicaCut, fault(Crash, 20, 20, a)}, 10, false, OnlyCopy},
		"only copy, primary cut off":    {memory, []Fault{replicaCut, fault(Cut, 20, 30, a)}, 12, false, OnlyCopy},
		"only copy, rolled":             {memory, []Fault{replicaCut, fault(Change, 20, 20, a, b)}, 10, false, Forbidden},
		"only copy, storage":            {storage, []Fault{replicaCut, fault(Crash, 20, 20, a)}, 10, false, Forbidden},
		"only copy, wiped":              {storage, []Fault{replicaCut, fault(DiskLoss, 20, 20, a)}, 10, false, OnlyCopy},
		"the cut-off replica had it":    {memory, []Fault{replicaCut, fault(Crash, 20, 20, a)}, 2, true, Forbidden},
		"stale replica, cluster":        {cluster, []Fault{replicaCut, fault(Crash, 20, 20, a)}, 10, false, Forbidden},
		"stale replica, before the cut": {cluster, []Fault{replicaCut, fault(Crash, 20, 20, a)}, 2, false, Forbidden},
		"every copy, memory":            {memory, []Fault{fault(Crash, 10, 10, a), fault(PowerCut, 11, 20, b)}, 2, true, EveryCopy},
		"every copy, after the faults":  {memory, []Fault{fault(Crash, 10, 10, a, b)}, 30, true, Forbidden},
		"every copy, storage":           {storage, []Fault{fault(Crash, 10, 10, a, b)}, 2, true, Forbidden},
		"a crash in a roll":             {memory, []Fault{fault(Change, 9, 9, a, b), fault(Crash, 10, 10, a)}, 2, true, EveryCopy},
	} {
		t.Run(name, func(t *testing.T) {
			h := c.history
			h.Faults, h.DataLost = c.faults, true
			h.Writes = append(acks(a, 0, 1), Write{Member: a, Server: a, Sent: at(c.when), Acked: at(c.when), Confirmed: c.confirmed, Lost: true})
			losses := expect(t, h, map[Cause]string{Forbidden: "lost 1 writes"}[c.want])
			if len(losses) != 1 || losses[0].Cause != c.want {
				t.Errorf("got %v, want one loss: %s", losses, c.want)
			}

			h.DataLost = false
			switch c.want {
			case Tail, Unnoticed, NotOnDisk:
				expect(t, h, "")
			case OnlyCopy, EveryCopy:
				expect(t, h, "no DataLost Event")
				h.Faults = append(h.Faults, Fault{Blinds: true})
				expect(t, h, "")
			}
		})
	}
}

func TestPrimaryThatACutLeavesInAMinorityLosesItsTail(t *testing.T) {
	const thirdShard = "cache-2-0"
	for want, hit := range map[Cause][]string{Tail: {b, otherShard, thirdShard}, Forbidden: {b, otherShard, "cache-2-1"}} {
		h := History{Cluster: true, FailureTimeout: 3 * time.Second, Members: []string{a, b, otherShard, thirdShard}}
		h.Faults, h.Writes = []Fault{fault(Cut, 10, 30, hit...)}, append(acks(otherShard, 0, 20), acks(thirdShard, 0, 20)...)
		if got := h.explain(Write{Member: a, Acked: at(12), Lost: true}); got != want {
			t.Errorf("with %v cut off: %s, want %s", hit, got, want)
		}
	}
}

func TestTwoWriters(t *testing.T) {
	const both = "both acknowledged"
	elsewhere := acks(otherShard, 0, 10)
	for i := range elsewhere {
		elsewhere[i].Tag = "{other}"
	}
	slowReply := []Write{{Member: a, Server: a, Sent: at(9.95), Acked: at(10.5)}}
	for name, c := range map[string]struct {
		history History
		others  []Write
		want    string
	}{
		"in turn":                   {History{}, acks(b, 10.1, 20), ""},
		"there and back":            {History{}, append(acks(b, 10.1, 10.4), acks(a, 10.5, 20)...), ""},
		"a slow reply":              {History{}, append(acks(b, 10.1, 20), slowReply...), ""},
		"two shards":                {History{}, elsewhere, ""},
		"briefly":                   {History{}, acks(b, 9.75, 20), both},
		"briefly, cluster":          {History{Cluster: true}, acks(b, 8, 20), ""},
		"for long, cluster":         {History{Cluster: true}, acks(b, 6, 20), both},
		"force-deleted":             {History{Faults: []Fault{fault(ForceDeletion, 5, 5, a)}}, acks(b, 6, 20), ""},
		"force-deleted afterwards":  {History{Faults: []Fault{fault(ForceDeletion, 9, 9, a)}}, acks(b, 6, 20), both},
		"another was force-deleted": {History{Faults: []Fault{fault(ForceDeletion, 5, 5, b)}}, acks(b, 6, 20), both},
	} {
		t.Run(name, func(t *testing.T) {
			c.history.Writes = append(acks(a, 0, 10), c.others...)
			expect(t, c.history, c.want)
		})
	}
}

func TestNoWritesProveNothing(t *testing.T) { expect(t, History{}, "proves nothing") }
