package e2e

import (
	"errors"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// claimsAre passes if each member has a claim of that size and class, and there is no other. An empty size stands for none.
func claimsAre(t *testing.T, in *fw.Instance, size, class string) error {
	t.Helper()
	claims, want := in.NS.List(t, fw.Claims), len(in.MemberNames(t))
	if size == "" {
		want = 0
	}
	errs := []error{fw.Equal("the number of claims", len(claims), want)}
	for _, claim := range claims {
		has, _, _ := unstructured.NestedString(claim.Object, "status", "capacity", "storage")
		of, _, _ := unstructured.NestedString(claim.Object, "spec", "storageClassName")
		errs = append(errs, fw.Equal("the size of "+claim.GetName(), has, size), fw.Matches("its class", of, class))
	}
	return errors.Join(errs...)
}

func TestStorageComesAndGoes(t *testing.T) {
	t.Parallel()
	for name, spec := range map[string]string{"one pod": fw.OnePod, "replica": "replicasPerShard: 2", "failover": "arch: failover", "cluster": "arch: cluster"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			in := fw.NewInstance(t, spec)
			seeded, class := in.Seed(t), in.NS.Name
			fw.CreateFixedStorageClass(t, class)
			change := func(t *testing.T, spec, size, class string) {
				t.Helper()
				in.UnderLedger(t, fw.KeepsAcknowledged, func() { in.Change(t, spec) })
				fw.Require(t, claimsAre(t, in, size, class))
			}
			fw.Step(t, "added", func(t *testing.T) { change(t, fw.WithStorage, "1Gi", "") })
			fw.Step(t, "outlives every pod", func(t *testing.T) {
				in.DeletePods(t, fw.Gracefully, in.MemberNames(t)...)
				in.AwaitWhole(t)
				seeded.Verify(t)
			})
			fw.Step(t, "smaller and of another class", func(t *testing.T) { change(t, "storage: {size: 512Mi, storageClassName: "+class+"}", "512Mi", class) })
			fw.Step(t, "removed", func(t *testing.T) { change(t, "storage: null", "", "") })
			seeded.Verify(t)
		})
	}
}

func TestStorageChangeThatCannotWork(t *testing.T) {
	t.Parallel()
	in := fw.NewInstance(t)
	bulk := in.WriteBulk(t, "bulk:", 10)
	held := func(t *testing.T, spec, reason, message, revert string) {
		t.Helper()
		in.UnderLedger(t, fw.KeepsAcknowledged, func() {
			in.Edit(t, spec)
			in.AwaitStatus(t, "to say why", func(status v1alpha1.ValkeyStatus) error {
				return errors.Join(fw.Matches("the message", status.Message, message),
					fw.Matches("the reason", fw.Condition(status.Conditions, v1alpha1.ConditionReady).Reason, reason))
			})
			in.Change(t, revert)
		})
	}
	fw.Step(t, "too small to add", func(t *testing.T) {
		held(t, "storage: {size: 8Mi}", v1alpha1.ReasonDataDoesNotFit, "at least 2\\d MiB", "storage: null")
	})
	fw.Step(t, "added with no such class", func(t *testing.T) {
		held(t, "storage: {storageClassName: absent}", "", "cannot be scheduled", "storage: null")
		fw.Require(t, claimsAre(t, in, "", ""))
	})
	fw.Step(t, "corrected", func(t *testing.T) {
		held(t, "storage: {storageClassName: absent}", "", "cannot be scheduled", "storage: {storageClassName: null}")
		fw.Require(t, claimsAre(t, in, "1Gi", ""))
	})
	fw.Step(t, "shrunk too far", func(t *testing.T) {
		held(t, "storage: {size: 8Mi}", v1alpha1.ReasonDataDoesNotFit, "at least", "storage: {size: 1Gi}")
	})
	fw.Step(t, "with a StatefulSet that would be refused", func(t *testing.T) {
		before := fw.Must(in.NS.Get(fw.StatefulSets, "cache-0"))(t).GetUID()
		held(t, "storage: {storageClassName: Fast_SSD}", v1alpha1.ReasonRefused, "Fast_SSD", "storage: {storageClassName: null}")
		fw.Require(t, fw.Equal("the StatefulSet", fw.Must(in.NS.Get(fw.StatefulSets, "cache-0"))(t).GetUID(), before))
	})

	fw.Step(t, "moved to no such class", func(t *testing.T) {
		primary := fw.Must(in.NS.Get(fw.Claims, fw.ClaimOf(in.Primary(t, 0))))(t)
		held(t, "storage: {storageClassName: absent}", "", "cannot be scheduled", "storage: {storageClassName: null}")
		fw.Require(t, fw.Equal("the primary's claim", fw.Must(in.NS.Get(fw.Claims, primary.GetName()))(t).GetUID(), primary.GetUID()))
	})
	bulk.ExpectIn(t, in)
}
