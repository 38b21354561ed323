package standby

import (
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/lifecycle"
	"valkeeper.dev/valkeeper/pkg/plan"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/state"
)

var noon = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

// at returns a formed instance of one member, on which a stage has been in force for an hour.
func at(stage lifecycle.SourceStage) *Facts {
	f := &Facts{Snapshot: &plan.Snapshot{Now: noon}}
	f.State = state.State{Formed: true, Shards: []state.Shard{{Members: 1, Term: 1}}, Source: state.Source{Stage: stage, Since: noon.Add(-time.Hour)}}
	f.State.Accepted.Source = &api.Source{Addresses: []string{"old:6379"}}
	f.Shards = []plan.Set{{Members: []plan.Member{{Name: "cache-0-0", Report: &protocol.Report{
		State: protocol.Running, Version: "9.1.0", AdmitsFollower: true, Copy: protocol.Copy{Live: true},
	}}}}}
	if stage == lifecycle.CutOver || stage == lifecycle.Opening {
		f.State.Source.Cutover = state.Cutover{At: f.State.Source.Since, From: f.servers()}
	}
	f.publish()
	return f
}

func (f *Facts) member() *protocol.Report { return f.Shards[0].Members[0].Report }

func (f *Facts) publish() {
	f.Bundle = &protocol.Bundle{Generation: 7, Access: f.State.SourceAllows().Clients, Source: Orders(f.State, f.Confirm)}
	f.member().Access, f.member().Generation = f.Bundle.Access, 7
}

func (f *Facts) hears(holding protocol.Holding) {
	f.Follower.Report = &protocol.Report{Generation: 7, Follower: protocol.FollowerReport{Holding: holding, Linked: true}}
}

func (f *Facts) step(t *testing.T, want lifecycle.SourceStage) {
	t.Helper()
	f.State.Source, _ = Decide(*f)
	if got := f.State.Source.Current(); got != want {
		t.Fatalf("the stage is %s, want %s", got, want)
	}
	f.Now = f.Now.Add(time.Second)
}

func TestStages(t *testing.T) {
	type change = func(*Facts)
	hears := func(holding protocol.Holding) change { return func(f *Facts) { f.hears(holding) } }
	asks := func(way api.Cutover) change { return func(f *Facts) { f.source().Cutover = way } }
	word := func(question string) change { return func(f *Facts) { f.Confirm = f.token(question) } }
	isNew := func(f *Facts) { f.State.Formed = false; f.publish() }
	silent := func(f *Facts) { f.Follower.Silent = forceGrace }
	elsewhere := func(f *Facts) { f.source().Addresses = []string{"other:6379"} }
	for name, c := range map[string]struct {
		from, to lifecycle.SourceStage
		given    []change
	}{
		"a restore comes first":                   {"", lifecycle.Standalone, []change{func(f *Facts) { f.State.Restore = &state.Restore{} }}},
		"an empty instance is filled":             {lifecycle.Checking, lifecycle.Copying, []change{hears(protocol.HoldsPart)}},
		"not with an agent that ignores access":   {lifecycle.Checking, lifecycle.Checking, []change{hears(protocol.HoldsPart), func(f *Facts) { f.member().AdmitsFollower = false }}},
		"own data is kept":                        {lifecycle.Checking, lifecycle.Declined, []change{hears(protocol.HoldsOwnData), asks(api.CutoverSafe)}},
		"also if it was written at the last":      {lifecycle.Copying, lifecycle.Declined, []change{hears(protocol.HoldsOwnData)}},
		"volumes from after a cutover":            {lifecycle.Checking, lifecycle.CutOver, []change{isNew, hears(protocol.HoldsOwnData), asks(api.CutoverSafe)}},
		"own data goes on a word":                 {lifecycle.Declined, lifecycle.Copying, []change{word(askToReplace)}},
		"not on one for another source":           {lifecycle.Declined, lifecycle.Declined, []change{word(askToReplace), elsewhere}},
		"nor on one from an earlier time":         {lifecycle.Declined, lifecycle.Declined, []change{word(askToReplace), func(f *Facts) { f.State.Source.Since = noon }}},
		"a finding under an old bundle":           {lifecycle.Copying, lifecycle.Copying, []change{hears(protocol.HoldsCopy), func(f *Facts) { f.Bundle.Generation++ }}},
		"or from before the data was yielded":     {lifecycle.Copying, lifecycle.Copying, []change{hears(protocol.HoldsOwnData), func(f *Facts) { f.State.Source.Yielded = 1 }}},
		"a lost shard shuts clients out":          {lifecycle.Following, lifecycle.Copying, []change{hears(protocol.HoldsPart)}},
		"a safe cutover needs the follower":       {lifecycle.Following, lifecycle.Following, []change{asks(api.CutoverSafe), silent}},
		"a forced one waits a while for it":       {lifecycle.Following, lifecycle.Following, []change{asks(api.CutoverForce)}},
		"and then does without":                   {lifecycle.Following, lifecycle.Opening, []change{asks(api.CutoverForce), silent}},
		"but not with part of a copy":             {lifecycle.Copying, lifecycle.Copying, []change{asks(api.CutoverForce), silent}},
		"except on a word":                        {lifecycle.Copying, lifecycle.Opening, []change{asks(api.CutoverForce), word(askToOpen)}},
		"bookmarks are cleaned up":                {lifecycle.Opening, lifecycle.CutOver, []change{hears(protocol.HoldsNoTrace)}},
		"a source that is left does nothing":      {lifecycle.CutOver, lifecycle.CutOver, nil},
		"nor does another":                        {lifecycle.CutOver, lifecycle.CutOver, []change{elsewhere}},
		"nor a word beside the old cutover":       {lifecycle.CutOver, lifecycle.CutOver, []change{asks(api.CutoverSafe), word(askToReplace)}},
		"a word alone makes it a standby again":   {lifecycle.CutOver, lifecycle.Copying, []change{word(askToReplace)}},
		"a standby is not superseded":             {lifecycle.Following, lifecycle.Following, []change{func(f *Facts) { f.member().Superseded, f.member().Copy.Live = true, false }}},
		"a neighbour's cutover supersedes":        {"", lifecycle.Superseded, []change{func(f *Facts) { f.SucceededAt = noon }}},
		"not one from before a reopening":         {lifecycle.CutOver, lifecycle.CutOver, []change{func(f *Facts) { f.SucceededAt = noon.Add(-2 * time.Hour) }}},
		"a superseded instance opens on its word": {lifecycle.Superseded, lifecycle.CutOver, []change{word(askToOpen)}},
	} {
		t.Run(name, func(t *testing.T) {
			f := at(c.from)
			for _, change := range c.given {
				change(f)
			}
			f.step(t, c.to)
		})
	}
}

func TestAHoldSupersedesUnlessItIsReleased(t *testing.T) {
	held := func(t *testing.T) *Facts {
		t.Helper()
		f := at(lifecycle.CutOver)
		f.member().Superseded = true
		f.step(t, lifecycle.CutOver)
		return f
	}
	t.Run("released", func(t *testing.T) {
		f := held(t)
		f.member().Superseded = false
		f.step(t, lifecycle.CutOver)
		f.Now = f.Now.Add(holdGrace)
		f.step(t, lifecycle.CutOver)
	})
	t.Run("ended by a restart that no one saw", func(t *testing.T) {
		f := held(t)
		f.member().Superseded, f.State.Shards[0].Term = false, 2
		f.step(t, lifecycle.Superseded)
	})
	t.Run("lasting", func(t *testing.T) {
		f := held(t)
		f.Now = f.Now.Add(holdGrace)
		f.step(t, lifecycle.Superseded)
		f.step(t, lifecycle.Superseded) // The source in its spec is the one that it had long ago.
		f.State.Accepted.Source = &api.Source{InstanceName: "successor"}
		f.step(t, lifecycle.Copying)

		f.publish()
		f.hears(protocol.HoldsCopy)
		f.step(t, lifecycle.Following)
		if f.State.Source.MayReplace {
			t.Error("a state that is put back after the next cutover could still replace the data")
		}
	})
}

func TestNoCutoverIsOrderedBeforeTheInstanceCanOpen(t *testing.T) {
	f := at(lifecycle.Following)
	f.source().Cutover = api.CutoverSafe
	if Orders(f.State, "").Cutover != protocol.CutoverSafe {
		t.Error("a formed instance does not cut over")
	}
	if f.State.PendingEffects = []lifecycle.Effect{lifecycle.OpenServices}; Orders(f.State, "").Cutover != "" {
		t.Error("an instance without Services cuts over")
	}
}

func TestTheStatusPromisesOnlyWhatMembersAllow(t *testing.T) {
	f := at(lifecycle.Opening)
	f.member().Access = protocol.ReadOnly
	if got := Status(*f, true).State; got != api.SourceFollowing {
		t.Errorf("the state is %s while the member refuses writes", got)
	}
	f = at(lifecycle.Following)
	if got := Status(*f, false).State; got != api.SourceCopying {
		t.Errorf("the state is %s while the Services are closed", got)
	}
	f.Follower.Trouble = "it cannot be scheduled"
	if got := Status(*f, true); got.State != api.SourceDisconnected || !strings.Contains(got.Message, f.Follower.Trouble) {
		t.Errorf("without a follower the status is %+v", got)
	}
}

func TestALostRecordIsRecovered(t *testing.T) {
	for _, stage := range []lifecycle.SourceStage{lifecycle.Copying, lifecycle.Following, lifecycle.Superseded} {
		if got := Recover(state.Source{}, at(stage).Bundle, nil).Stage; got != stage {
			t.Errorf("%s is recovered as %q", stage, got)
		}
	}
	reported := &api.SourceStatus{CutoverTime: &metav1.Time{Time: noon}}
	if got := Recover(at(lifecycle.Following).State.Source, at(lifecycle.CutOver).Bundle, reported).Stage; got != lifecycle.CutOver {
		t.Errorf("a record from before the cutover is recovered as %q", got)
	}
	if got := Recover(at(lifecycle.Following).State.Source, at(lifecycle.Following).Bundle, reported).Stage; got != lifecycle.Following {
		t.Errorf("a status alone makes a standby %q", got)
	}
}
