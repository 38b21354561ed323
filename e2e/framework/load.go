package framework

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"

	"valkeeper.dev/valkeeper/e2e/internal/wire"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// Spinning returns a script that keeps a server busy for so much CPU time. With a key it first writes that, and cannot be killed.
func Spinning(length time.Duration, keys ...string) []string {
	const script = `if KEYS[1] then redis.call('SET', KEYS[1], 'written') end
local deadline = os.clock() + ARGV[1] / 1000
while os.clock() < deadline do for _ = 1, 10000 do end end
return 'done'`
	words := append([]string{"EVAL", script, strconv.Itoa(len(keys))}, keys...)
	return append(words, strconv.FormatInt(length.Milliseconds(), 10))
}

// Begin sends a member a command that may take long. The channel yields its error.
func (in *Instance) Begin(t testing.TB, pod string, args []string) <-chan error {
	t.Helper()
	c, target := in.NS.Client(t), Must(in.Direct(in.DefaultLogin(t), pod, ServerPort))(t)
	ended := make(chan error, 1)
	go func() {
		_, err := Call[[]string](c, wire.PathDo, wire.Command{Target: target, Args: args, Timeout: 50 * time.Second})
		ended <- err
	}()
	return ended
}

// StartLoad starts a load. The returned function stops it, and fails the test if the load did nothing.
func (c *Client) StartLoad(t testing.TB, load wire.Load) (stop func()) {
	t.Helper()
	load.ID = rand.String(8)
	Require(t, c.Order(wire.PathLoadStart, load))
	return func() {
		t.Helper()
		if Must(Call[int64](c, wire.PathLoadStop, load.ID))(t) == 0 {
			t.Fatal("the load did nothing")
		}
	}
}

// Undisturbed fails the test if the action causes a failover, a restart or the loss of an acknowledged write.
func (in *Instance) Undisturbed(t testing.TB, action func()) wire.Progress {
	t.Helper()
	in.AwaitWhole(t)
	before := in.Incarnations(t)
	progress := in.UnderLedger(t, KeepsAcknowledged, action)
	for pod := range before {
		Require(t, in.NotRestartedSince(t, before, pod))
	}
	Require(t, in.NS.HasNoEvent(t, v1alpha1.EventFailover))
	return progress
}

// HasNoEvent passes if no Event has that reason.
func (ns *Namespace) HasNoEvent(t testing.TB, reason string) error {
	t.Helper()
	if found := Must(ns.site.kube().CoreV1().Events(ns.Name).List(ctx, metav1.ListOptions{FieldSelector: "reason=" + reason}))(t).Items; len(found) > 0 {
		return fmt.Errorf("there is an Event %s: %s", reason, found[0].Message)
	}
	return nil
}

// AwaitAllUsers waits until that many users are Ready or Failed, and returns the failed ones. The timeout starts again
// whenever another user settles.
func (ns *Namespace) AwaitAllUsers(t testing.TB, count int) (failed []v1alpha1.ValkeyUser) {
	t.Helper()
	for settled := 0; settled < count; {
		Eventually(t, "more users to settle", func() error {
			before := settled
			settled, failed = 0, nil
			for _, u := range Must(ns.site.valkeeper().ValkeeperV1alpha1().ValkeyUsers(ns.Name).List(ctx, metav1.ListOptions{ResourceVersion: "0"}))(t).Items {
				if u.Status.Phase == v1alpha1.UserFailed {
					failed = append(failed, u)
				}
				if u.Status.Phase == v1alpha1.UserFailed || u.Status.Phase == v1alpha1.UserReady {
					settled++
				}
			}
			// Listing many users loads the API server, which would slow the operator down.
			time.Sleep(time.Duration(count) * time.Millisecond)
			if settled <= before {
				return fmt.Errorf("%d of %d have", settled, count)
			}
			return nil
		})
	}
	return failed
}
