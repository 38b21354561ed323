//go:build sweep

package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

func TestLoadUsersPastTheLimit(t *testing.T) {
	t.Parallel()
	const users = 70
	in := newInstance(t)
	first := in.createUser(t, "first")
	who := first.awaitReady(t)
	for i := range users {
		in.createUser(t, fmt.Sprint("large-", i), rulesSpec("+ping ~"+strings.Repeat("k", 16_000)))
	}
	failed := in.ns.awaitAllUsers(t, users+1)
	if len(failed) == 0 || len(failed) > users/4 {
		t.Fatalf("%d of %d users have failed", len(failed), users)
	}
	refused := user{ns: in.ns, name: failed[0].Name}
	refused.await(t, v1alpha1.UserFailed, v1alpha1.ReasonTooManyUsers, "limit of 896 KiB")

	first.edit(t, rulesSpec("+@read +@write +ping ~* -get"))
	in.awaitAll(t, who, "GET key", noPermission)
	first.remove(t)
	in.awaitAll(t, who, "PING", wrongPassword)

	refused.edit(t, rulesSpec("+ping"))
	for i := range 3 {
		if name := fmt.Sprint("large-", i); name != refused.name {
			user{ns: in.ns, name: name}.remove(t)
		}
	}
	in.awaitAll(t, refused.awaitReady(t), "PING", pong)
	in.awaitReady(t)
}

func TestLoadOversizedSpecIsHeld(t *testing.T) {
	t.Parallel()
	in := newInstance(t, onePod)
	app := in.createUser(t, "app")
	who := app.awaitReady(t)
	in.edit(t, fmt.Sprintf("modules: [{path: /m.so, args: [%s]}]", strings.Repeat("a", 1100_000)))
	in.awaitStalled(t, v1alpha1.ReasonInvalidSpec, "spec.modules.*too large")
	app.remove(t)
	in.awaitAll(t, who, "PING", wrongPassword)
	in.change(t, "modules: null")
}

func TestLoadManyShardsShowInTheStatus(t *testing.T) {
	in := newInstance(t, "arch: cluster")
	// The quota keeps the pods off this small cluster.
	require(t, in.ns.create(t, newKind("ResourceQuota", "", "v1", "resourcequotas"), "pods", "hard: {pods: '6'}"))
	in.edit(t, "shards: 128")
	first := in.awaitStatus(t, "to take in the edit", func(v1alpha1.ValkeyStatus) error { return nil })
	require(t, errors.Join(isUnready(first), equal("the desired members", first.DesiredMembers, 256)))
	if made := len(in.ns.list(t, statefulSets)); made == 128 {
		t.Error("the status waited for every object")
	}
	eventually(t, "every shard's StatefulSet", func() error { return equal("their number", len(in.ns.list(t, statefulSets)), 128) })
}
