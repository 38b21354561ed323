//go:build linux

package native

import "testing"

func TestPodRangesSplitANodesShare(t *testing.T) {
	for _, test := range []struct {
		plan                    plan
		address, inner, outside string
	}{
		{ipv4Plan, "172.30.0.12", "10.244.2.0/25", "10.244.2.128/25"},
		{ipv6Plan, "fd00:30::c", "fd00:244:0:2::/65", "fd00:244:0:2:8000::/65"},
	} {
		got := [...]string{test.plan.Address(2).String(), test.plan.InnerPods(2).String(), test.plan.OutsidePods(2).String()}
		if want := [...]string{test.address, test.inner, test.outside}; got != want {
			t.Errorf("node 2 has %v, want %v", got, want)
		}
	}
}
