package reconcile

import (
	"time"

	"valkeeper.dev/valkeeper/pkg/plan"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/spec"
	"valkeeper.dev/valkeeper/pkg/state"
)

const (
	// Gauges are no news, so an instance that may grow is polled. That costs no API call.
	autoscalingPoll, pollPerMember = time.Second, 10 * time.Millisecond
	// trendWindow is long enough that a burst of writes does not pass for a rate.
	trendWindow = 5 * time.Second
)

// trend is how fast the fullest shard grows.
type trend struct {
	at   time.Time
	used int64
	// rate is in bytes a second.
	rate int64
}

func (t *trend) note(used int64, now time.Time) {
	elapsed := now.Sub(t.at)
	if elapsed < trendWindow {
		return
	}
	// A shard whose primary was away has not grown by all that it holds.
	t.rate = 0
	if t.used != 0 && used > t.used {
		t.rate = int64(float64(used-t.used) / elapsed.Seconds())
	}
	t.at, t.used = now, used
}

// autoscale returns what is to be granted now, and the wanted spec with that.
func autoscale(env *Env, seen observation) (_ spec.Spec, growth plan.Growth, result Result) {
	if seen.specIsHeld || seen.resource.Spec.Autoscaling == nil && seen.state.Granted == (spec.Size{}) {
		return seen.wanted, plan.Growth{Granted: seen.state.Granted, Denied: seen.state.Denied}, result
	}
	ungranted := seen.state
	ungranted.Granted = spec.Size{}
	asked := plan.Complete(seen.resource.Spec, ungranted)
	env.Cache.trend.note(seen.snapshot.Fullest(), seen.snapshot.Now)
	growth = plan.Autoscale(seen.snapshot, asked, env.Cache.trend.rate)
	if growth.Denied.Memory == 0 && seen.state.Denied.Memory != 0 {
		clear(env.Cache.resizeRefused) // The next try asks Kubernetes again.
	}
	result.Requeue(autoscalingPoll + time.Duration(asked.MemberCount())*pollPerMember)
	return asked.GrownTo(growth.Granted), growth, result
}

func grantOf(s state.State) protocol.Grant {
	if s.GrantedAt == 0 {
		return protocol.Grant{}
	}
	return protocol.Grant{At: s.GrantedAt, Memory: s.Granted.Memory, Shards: s.Granted.Shards, Storage: s.Granted.Storage}
}

// withGrant keeps a state that was put back from shrinking the members to what they once were.
func withGrant(s state.State, published protocol.Grant) state.State {
	if published.At > s.GrantedAt {
		s.Granted, s.GrantedAt = spec.Size{Memory: published.Memory, Shards: published.Shards, Storage: published.Storage}, published.At
		s.Accepted = s.Accepted.GrownTo(s.Granted)
	}
	return s
}
