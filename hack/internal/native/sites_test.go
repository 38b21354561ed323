//go:build linux

package native

import (
	"testing"

	"valkeeper.dev/valkeeper/hack/internal/cluster"
)

func TestOnlyClustersWithOtherAddressesCanBeLinked(t *testing.T) {
	first, second := cluster.Options{IPFamily: cluster.IPv4}, cluster.Options{IPFamily: cluster.IPv4, SecondSite: true}
	for _, test := range []struct {
		a, b cluster.Options
		want bool
	}{
		{first, second, true},
		{second, first, true},
		{first, first, false},
		{second, second, false},
		{cluster.Options{IPFamily: cluster.IPv6}, second, false},
	} {
		if got := canLink(test.a, test.b); got != test.want {
			t.Errorf("canLink(%s; %s) = %t", test.a, test.b, got)
		}
	}
}
