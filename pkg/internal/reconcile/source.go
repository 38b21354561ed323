package reconcile

import (
	"cmp"
	"context"
	"slices"
	"time"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/internal/standby"
	"valkeeper.dev/valkeeper/pkg/plan"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/state"
)

// followSource stores the stage that the instance has reached with its source. The next bundle puts it into force.
//
// A paused instance starts no cutover and takes no one's word. It still goes by what has happened, or it could show part of
// a copy, or leave both sides of a cutover with writes, or neither.
func followSource(ctx context.Context, env *Env, seen observation) (_ observation, result Result, err error) {
	record, events := standby.Decide(sourceFacts(env, seen))
	if record != seen.state.Source {
		next := seen.state
		next.Source = record
		if seen, err = saveState(ctx, env, seen, next); err != nil {
			return seen, result, err
		}
		result.Requeue(time.Second) // Some stages are left at once, and the status waits for others to settle.
	}
	for _, event := range events {
		tell(env, event)
	}
	obstacles := standby.Assess(sourceFacts(env, seen))
	if obstacles.Stall != nil {
		result.Stalls = []plan.Stall{*obstacles.Stall}
	}
	result.Await(obstacles.Awaited)
	result.Requeue(obstacles.Recheck)
	return seen, result, nil
}

func sourceFacts(env *Env, seen observation) standby.Facts {
	facts := standby.Facts{
		Snapshot: seen.snapshot, Removed: seen.resource.Spec.Source == nil, Confirm: seen.confirm(),
		SucceededAt: seen.resource.SucceededAt, Bundle: seen.secrets.bundle,
	}
	if seen.runsFollower() {
		facts.Follower = env.Cache.noteFollower(seen)
	} else {
		env.Cache.silence = silence{}
	}
	return facts
}

func (o observation) confirm() string {
	if o.paused() {
		return ""
	}
	return o.resource.Confirm
}

func (o observation) runsFollower() bool { return o.state.SourceAllows().Follower != "" }

// followers returns those that answer.
func (o observation) followers() []plan.Member {
	var answering []plan.Member
	for _, pod := range o.objects.Followers {
		if report := o.answers[pod.Name].Report; report != nil {
			answering = append(answering, plan.Member{Name: pod.Name, Pod: new(pod.Pod), Report: report})
		}
	}
	return answering
}

// silence is that of a follower.
type silence struct {
	since time.Time
	// lag is what the status said then.
	lag protocol.Lag
}

// silentLagStep spares the API server a write each second.
const silentLagStep = 5 * time.Second

func (c *Cache) noteFollower(seen observation) standby.Follower {
	if answering := seen.followers(); len(answering) > 0 {
		c.silence = silence{}
		newest := slices.MaxFunc(answering, func(a, b plan.Member) int { return a.Pod.Created.Compare(b.Pod.Created) })
		return standby.Follower{Report: newest.Report}
	}
	if c.silence.since.IsZero() {
		reported := cmp.Or(seen.resource.Status.Source, &api.SourceStatus{})
		c.silence = silence{seen.snapshot.Now, protocol.Lag{Bytes: reported.LagBytes, Seconds: reported.LagSeconds}}
	}
	follower := standby.Follower{Silent: seen.snapshot.Now.Sub(c.silence.since), Trouble: seen.objects.FollowerRefusal, Lag: c.silence.lag}
	follower.Lag.Seconds += int64(follower.Silent.Truncate(silentLagStep).Seconds())
	for _, pod := range seen.objects.Followers {
		follower.Trouble = cmp.Or(follower.Trouble, pod.Trouble)
	}
	return follower
}

// admitFollower gives a bundle the rights of clients and the orders of the follower.
func admitFollower(ctx context.Context, sources Sources, seen observation, bundle *protocol.Bundle) (result Result) {
	bundle.Access, bundle.Source = seen.state.SourceAllows().Clients, standby.Orders(seen.state, seen.confirm())
	source := seen.state.Accepted.Source
	if source == nil || bundle.Source == nil || bundle.Source.Task == protocol.TaskCleanUp {
		return result
	}
	bundle.Source.Upstream, result = sources.Reach(ctx, *source)
	if published := seen.secrets.bundle.Source; len(result.Errs) > 0 && published != nil {
		// The published source may be an earlier one, so the cutover waits.
		bundle.Source.Upstream, bundle.Source.Cutover = published.Upstream, published.Cutover
	}
	if seen.paused() {
		bundle.Source.Cutover = ""
	}
	return result
}

// sourceVerdict is what the status is to say of the source.
type sourceVerdict struct {
	status *api.SourceStatus
	// isBusy is true during a full copy, and isDue while the spec asks for more than has happened.
	isBusy, isDue bool
}

func judgeSource(env *Env, seen observation, phase api.Phase) sourceVerdict {
	if seen.state.Source == (state.Source{}) {
		return sourceVerdict{}
	}
	facts := sourceFacts(env, seen)
	v := sourceVerdict{status: standby.Status(facts, routes(phase)), isBusy: facts.IsBusy()}
	if v.status != nil && v.status.State != api.SourceCutOver && v.status.State != api.SourceSuperseded {
		v.isDue = v.status.State == api.SourceCopying || seen.state.Accepted.Source.Cutover != ""
	}
	return v
}

// takesWrites is false for a standby.
func takesWrites(source *api.SourceStatus) bool {
	return source == nil || source.State == api.SourceCutOver
}

// sourceRemarks keep the message of an instance that is Ready from hiding that it takes no writes.
var sourceRemarks = map[api.SourceState]string{
	api.SourceFollowing: "read-only, following its source", api.SourceDisconnected: "read-only, disconnected from its source",
	api.SourceSuperseded: "read-only, since another instance has cut over from it",
}
