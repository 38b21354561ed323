//go:build sweep

package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

func TestLoadUsersPastTheLimit(t *testing.T) {
	t.Parallel()
	const users = 70
	in := fw.NewInstance(t)
	first := in.CreateUser(t, "first")
	who := first.AwaitReady(t)
	for i := range users {
		in.CreateUser(t, fmt.Sprint("large-", i), fw.RulesSpec("+ping ~"+strings.Repeat("k", 16_000)))
	}
	failed := in.NS.AwaitAllUsers(t, users+1)
	if len(failed) == 0 || len(failed) > users/4 {
		t.Fatalf("%d of %d users have failed", len(failed), users)
	}
	refused := fw.User{NS: in.NS, Name: failed[0].Name}
	refused.Await(t, v1alpha1.UserFailed, v1alpha1.ReasonTooManyUsers, "limit of 896 KiB")

	first.Edit(t, fw.RulesSpec("+@read +@write +ping ~* -get"))
	in.AwaitAll(t, who, "GET key", fw.NoPermission)
	first.Remove(t)
	in.AwaitAll(t, who, "PING", fw.WrongPassword)

	refused.Edit(t, fw.RulesSpec("+ping"))
	for i := range 3 {
		if name := fmt.Sprint("large-", i); name != refused.Name {
			fw.User{NS: in.NS, Name: name}.Remove(t)
		}
	}
	in.AwaitAll(t, refused.AwaitReady(t), "PING", fw.Pong)
	in.AwaitReady(t)
}

func TestLoadOversizedSpecIsHeld(t *testing.T) {
	t.Parallel()
	in := fw.NewInstance(t, fw.OnePod)
	app := in.CreateUser(t, "app")
	who := app.AwaitReady(t)
	in.Edit(t, fmt.Sprintf("modules: [{path: /m.so, args: [%s]}]", strings.Repeat("a", 1100_000)))
	in.AwaitStalled(t, v1alpha1.ReasonInvalidSpec, "spec.modules.*too large")
	app.Remove(t)
	in.AwaitAll(t, who, "PING", fw.WrongPassword)
	in.Change(t, "modules: null")
}

func TestLoadManyShardsShowInTheStatus(t *testing.T) {
	in := fw.NewInstance(t, "arch: cluster")
	// The quota keeps the pods off this small cluster.
	fw.Require(t, in.NS.Create(t, fw.NewKind("ResourceQuota", "", "v1", "resourcequotas"), "pods", "hard: {pods: '6'}"))
	in.Edit(t, "shards: 128")
	first := in.AwaitStatus(t, "to take in the edit", func(v1alpha1.ValkeyStatus) error { return nil })
	fw.Require(t, errors.Join(fw.IsUnready(first), fw.Equal("the desired members", first.DesiredMembers, 256)))
	if made := len(in.NS.List(t, fw.StatefulSets)); made == 128 {
		t.Error("the status waited for every object")
	}
	fw.Eventually(t, "every shard's StatefulSet", func() error { return fw.Equal("their number", len(in.NS.List(t, fw.StatefulSets)), 128) })
}
