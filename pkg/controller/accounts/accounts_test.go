package accounts

import (
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

func TestOneOfTwoNamesakesHasTheUsername(t *testing.T) {
	for name, c := range map[string]struct {
		change func(a, b *api.ValkeyUser)
		winner string
	}{
		"all else equal": {func(_, _ *api.ValkeyUser) {}, "a"},
		"the older": {func(a, _ *api.ValkeyUser) {
			a.CreationTimestamp, a.Finalizers = metav1.Unix(2, 0), []string{api.Finalizer}
		}, "b"},
		"the one with the account": {func(_, b *api.ValkeyUser) { b.Finalizers = []string{api.Finalizer} }, "b"},
		"not one being deleted":    {func(a, _ *api.ValkeyUser) { a.DeletionTimestamp = new(metav1.Unix(3, 0)) }, ""},
		"other usernames":          {func(a, _ *api.ValkeyUser) { a.Spec.Username = "other" }, ""},
	} {
		a := &api.ValkeyUser{ObjectMeta: metav1.ObjectMeta{Name: "a", UID: "a", CreationTimestamp: metav1.Unix(1, 0)}, Spec: api.ValkeyUserSpec{Username: "app"}}
		b := a.DeepCopy()
		b.Name, b.UID = "b", "b"
		c.change(a, b)
		if outranks(a, b) != (c.winner == "a") || outranks(b, a) != (c.winner == "b") || outranks(a, a) {
			t.Errorf("%s: want the winner %q", name, c.winner)
		}
	}
}

func TestBoardNotifiesOnlyUsersWhoseOutcomeChanged(t *testing.T) {
	var board Board
	var notified []string
	board.Subscribe(func(user cache.ObjectName) { notified = append(notified, user.Name) })
	instance := cache.NewObjectName("shop", "db")
	for _, c := range []struct {
		current   int
		objection string
		want      []string
	}{{1, "", []string{"a", "b"}}, {1, "", nil}, {1, "no", []string{"b"}}, {2, "no", []string{"a", "b"}}} {
		notified = nil
		board.Post(instance, Posting{Summary{Instance: "new", Current: c.current}, map[string]Outcome{"a": {}, "b": {Objection: c.objection}}})
		if slices.Sort(notified); !slices.Equal(notified, c.want) {
			t.Errorf("%+v notifies %q", c, notified)
		}
	}
	if board.Remove(instance, "old"); board.Read(instance).Instance != "new" {
		t.Error("an earlier instance of the same name has removed the posting")
	}
}
