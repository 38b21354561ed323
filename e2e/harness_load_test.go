package e2e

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

// spinning returns a script that keeps a server busy for so much CPU time. With a key it first writes that, and cannot be killed.
func spinning(length time.Duration, keys ...string) []string {
	const script = `if KEYS[1] then redis.call('SET', KEYS[1], 'written') end
local deadline = os.clock() + ARGV[1] / 1000
while os.clock() < deadline do for _ = 1, 10000 do end end
return 'done'`
	words := append([]string{"EVAL", script, strconv.Itoa(len(keys))}, keys...)
	return append(words, strconv.FormatInt(length.Milliseconds(), 10))
}

// begin sends a member a command that may take long. The channel yields its error.
func (in *instance) begin(t testing.TB, pod string, args []string) <-chan error {
	t.Helper()
	c, target := in.ns.client(t), must(in.direct(in.defaultLogin(t), pod, serverPort))(t)
	ended := make(chan error, 1)
	go func() {
		_, err := call[[]string](c, wire.PathDo, wire.Command{Target: target, Args: args, Timeout: 50 * time.Second})
		ended <- err
	}()
	return ended
}

// startLoad returns the function that stops the load, and shows that it did work.
func (c *client) startLoad(t testing.TB, load wire.Load) (stop func()) {
	t.Helper()
	load.ID = rand.String(8)
	require(t, c.order(wire.PathLoadStart, load))
	return func() {
		t.Helper()
		if must(call[int64](c, wire.PathLoadStop, load.ID))(t) == 0 {
			t.Fatal("the load did nothing")
		}
	}
}

// undisturbed holds the instance to keeping its primaries, its servers and every write through the action.
func (in *instance) undisturbed(t testing.TB, action func()) wire.Progress {
	t.Helper()
	in.awaitWhole(t)
	before := in.incarnations(t)
	progress := in.underLedger(t, keepsAcknowledged, action)
	for pod := range before {
		require(t, in.notRestartedSince(t, before, pod))
	}
	require(t, in.ns.hasNoEvent(t, v1alpha1.EventFailover))
	return progress
}

func (ns *namespace) hasNoEvent(t testing.TB, reason string) error {
	t.Helper()
	if found := must(kube.CoreV1().Events(ns.name).List(ctx, metav1.ListOptions{FieldSelector: "reason=" + reason}))(t).Items; len(found) > 0 {
		return fmt.Errorf("there is an Event %s: %s", reason, found[0].Message)
	}
	return nil
}

// awaitAllUsers waits until that many users are Ready or Failed, and returns the latter. It waits anew whenever more are.
func (ns *namespace) awaitAllUsers(t testing.TB, count int) (failed []v1alpha1.ValkeyUser) {
	t.Helper()
	for settled := 0; settled < count; {
		eventually(t, "more users to settle", func() error {
			before := settled
			settled, failed = 0, nil
			for _, u := range must(valkeeper.ValkeeperV1alpha1().ValkeyUsers(ns.name).List(ctx, metav1.ListOptions{ResourceVersion: "0"}))(t).Items {
				if u.Status.Phase == v1alpha1.UserFailed {
					failed = append(failed, u)
				}
				if u.Status.Phase == v1alpha1.UserFailed || u.Status.Phase == v1alpha1.UserReady {
					settled++
				}
			}
			// A long list is work for the API server that the operator waits behind.
			time.Sleep(time.Duration(count) * time.Millisecond)
			if settled <= before {
				return fmt.Errorf("%d of %d have", settled, count)
			}
			return nil
		})
	}
	return failed
}
