package staged

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

var noon = time.Date(2030, time.January, 1, 12, 0, 0, 0, time.UTC)

// run stands for an operator that keeps nothing in memory from one step to the next.
type run struct {
	*testing.T
	Facts
	stored Changes
	// pace is the time from one step to the next.
	pace time.Duration
}

func newRun(t *testing.T, facts Facts) *run {
	facts.Now = noon
	r := &run{T: t, Facts: facts, pace: time.Second}
	if facts.TLS != (TLSFacts{}) {
		r.pace = routingTime
	}
	return r
}

// step advances, stores and publishes, and requires the stage that this leads to.
func (r *run) step(kind Kind, want Stage) Outcome {
	r.Helper()
	outcome := Advance(r.stored, r.Facts)
	raw, err := json.Marshal(outcome.Changes)
	r.stored = Changes{}
	if err != nil || json.Unmarshal(raw, &r.stored) != nil {
		r.Fatalf("%+v cannot be stored: %v", outcome.Changes, err)
	}
	if got := r.stored.Of(kind).Stage; got != want {
		r.Fatalf("the stage is %q, want %q: %+v", got, want, outcome.Progress)
	}
	r.Published, r.Now = r.stored, r.Now.Add(r.pace)
	return outcome
}

func (r *run) steps(kind Kind, stages ...Stage) {
	r.Helper()
	for _, stage := range stages {
		r.step(kind, stage)
	}
}

func TestStageLastsUntilEveryPodHasIt(t *testing.T) {
	r := newRun(t, Facts{Keys: KeyFacts{Requested: "1"}})
	if outcome := r.step(Keys, AcceptKey); len(outcome.Begun) != 1 {
		t.Errorf("what has begun is %q", outcome.Begun)
	}
	r.Keys.Rotated = "1"
	for _, stages := range [][2]Stage{{AcceptKey, UseKey}, {UseKey, RetireKey}, {RetireKey, ""}} {
		r.Published = Changes{} // The operator died before it could publish.
		r.step(Keys, stages[0])
		r.Behind = "db-0-1"
		if message := r.step(Keys, stages[0]).Progress[0].Message; !strings.Contains(message, " of 3: ") || !strings.Contains(message, "db-0-1") {
			t.Errorf("the message is %q", message)
		}
		r.Behind = ""
		if outcome := r.step(Keys, stages[1]); (len(outcome.Ended) == 1) != (stages[1] == "") {
			t.Errorf("what has ended is %q", outcome.Ended)
		}
	}
	if before := r.stored.Revision; r.step(Keys, "").Changes.Revision != before {
		t.Error("the revision rises while nothing changes")
	}
}

func TestRotationIsWithdrawnOnlyBeforeTheKeyIsUsed(t *testing.T) {
	r := newRun(t, Facts{Keys: KeyFacts{Requested: "2", Rotated: "1"}})
	r.step(Keys, AcceptKey)
	r.Keys = KeyFacts{Requested: "1", Rotated: "1"}
	r.steps(Keys, WithdrawKey, "", "")

	r.Keys.Requested = "2"
	r.steps(Keys, AcceptKey, UseKey)
	r.Keys = KeyFacts{Requested: "1", Rotated: "2"}
	r.steps(Keys, RetireKey, "", AcceptKey)
}

func TestRotationOfAnEarlierReleaseIsTakenUp(t *testing.T) {
	newRun(t, Facts{Keys: KeyFacts{Requested: "1", Rotated: "1", HasSecond: true}}).steps(Keys, AcceptKey, UseKey, RetireKey)
}

func TestTLSIsRevertedAtEachStage(t *testing.T) {
	forward := []Stage{PrepareTLS, GuardTLS, SwitchTLS, ReleaseTLS}
	for at, back := range [][]Stage{{""}, {""}, {SwitchTLS}, {PrepareTLS, GuardTLS, SwitchTLS}} {
		r := newRun(t, Facts{TLS: TLSFacts{Serving: "plain", Wanted: "secure"}})
		r.steps(TLS, forward[:at+1]...)
		if at >= slices.Index(forward, SwitchTLS) {
			r.TLS.Serving = "secure"
		}
		r.TLS.Wanted = "plain"
		r.steps(TLS, back...)
		if r.TLS.Serving != "plain" {
			r.TLS.Serving = "plain"
			r.steps(TLS, ReleaseTLS, "")
		}
	}
}

func TestServersSwitchOnlyOnceTheNewPortsCanBeRouted(t *testing.T) {
	r := newRun(t, Facts{TLS: TLSFacts{Serving: "plain", Wanted: "secure"}})
	r.pace = routingTime / 2
	r.steps(TLS, PrepareTLS, PrepareTLS, GuardTLS)
}

func TestGuardStaysUntilTheServersHearEachOther(t *testing.T) {
	r := newRun(t, Facts{TLS: TLSFacts{Serving: "plain", Wanted: "secure", Unprepared: "slots move"}})
	r.steps(TLS, PrepareTLS, PrepareTLS)
	r.TLS.Unprepared = ""
	r.steps(TLS, GuardTLS, SwitchTLS)
	r.TLS.Serving, r.TLS.Unlinked = "secure", "db-0-1"
	r.step(TLS, SwitchTLS)
	r.TLS.Unlinked = ""
	r.steps(TLS, ReleaseTLS, "")
}

func TestClientsGetTimeToTrustANewCA(t *testing.T) {
	for name, c := range map[string]struct{ validFor, wait time.Duration }{
		"the whole delay":                       {1000 * time.Hour, 24 * time.Hour},
		"until just before the old one expires": {time.Hour, time.Hour - expiryMargin},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRun(t, Facts{CA: CAFacts{Serving: "old", Coming: "new", Delay: 24 * time.Hour, Expiry: noon.Add(c.validFor)}})
			r.steps(CA, TrustCA, AnnounceCA)
			r.Now = noon.Add(c.wait - time.Minute)
			until := r.step(CA, AnnounceCA).Progress[0].Until
			if until.Sub(noon).Round(time.Minute) != c.wait {
				t.Errorf("it waits until %s", until)
			}
			r.Now = until
			r.steps(CA, ServeCA, ServeCA)
			r.CA.Serving, r.CA.Coming = "new", ""
			r.step(CA, "")
		})
	}
}

func TestChangeOfCAFollowsItsSource(t *testing.T) {
	r := newRun(t, Facts{CA: CAFacts{Serving: "old", Coming: "new", Delay: time.Hour, Expiry: noon.AddDate(1, 0, 0)}})
	r.steps(CA, TrustCA, AnnounceCA)
	r.CA.Coming = "third"
	r.steps(CA, TrustCA, AnnounceCA)
	r.CA.Coming = ""
	r.steps(CA, "", "")
}

func TestRevertedStorageReplacesOnlyTheNewClaims(t *testing.T) {
	r := newRun(t, Facts{Storage: StorageFacts{Wanted: "fast", Misfits: []types.UID{"a", "b"}, Pending: 2, Leftovers: 2}, Behind: "a pod that cannot start"})
	r.steps(Storage, PrepareStorage, ReplaceStorage, ReplaceStorage)
	r.Storage.Wanted, r.Storage.Misfits = "slow", []types.UID{"c"}
	r.steps(Storage, PrepareStorage, ReplaceStorage)
	if claims := r.stored.Of(Storage).Claims; !slices.Equal(claims, []types.UID{"c"}) {
		t.Errorf("the obsolete claims are %q", claims)
	}
	r.Storage.Misfits, r.Storage.Pending = nil, 0
	r.steps(Storage, CleanUpStorage, CleanUpStorage)
	r.Storage.Leftovers = 0
	r.steps(Storage, "", "")
}

func TestWhatWasPublishedOutranksAStateThatWasPutBack(t *testing.T) {
	r := newRun(t, Facts{TLS: TLSFacts{Serving: "plain", Wanted: "secure"}})
	old := r.step(TLS, PrepareTLS).Changes
	r.steps(TLS, GuardTLS, SwitchTLS)
	if !Latest(old, r.Published).At(TLS, SwitchTLS) || !Latest(r.stored, old).At(TLS, SwitchTLS) {
		t.Error("the older record counts")
	}
}
