package pod

import (
	"maps"
	"testing"
)

func TestCountConnections(t *testing.T) {
	const table = `  sl  local_address rem_address   st
   0: 00000000:18EB 00000000:0000 0A
   1: 0201F40A:18EB 0702F40A:C350 01
   2: 0201F40A:18EB 0702F40A:C351 06
   3: 0201F40A:18EC 0802F40A:C350 01
   4: 0000000000000000FFFF00000201F40A:18EB 0000000000000000FFFF00000702F40A:C352 01
   5: 000000FD000000000000000002000000:670B 000000FD000000000000000007000000:C350 01
`
	got := map[string]int{}
	countConnections(got, table, []int{6379, 26379})
	if want := map[string]int{"10.244.2.7": 2, "fd00::7": 1}; !maps.Equal(got, want) {
		t.Errorf("the counts are %v", got)
	}
}
