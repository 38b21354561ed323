package member

import (
	"slices"
	"testing"
)

func TestPortionsAreBoundedByKeysAndBytes(t *testing.T) {
	even := slices.Repeat([]int64{1000}, 100)
	for name, c := range map[string]struct {
		counts      []int64
		bytesPerKey int64
		failures    int
		want        portion
	}{
		"small keys":                {even, 100, 0, portion{slots: 20}},
		"large keys":                {even, 16 << 10, 0, portion{slots: 4}},
		"after two failures":        {even, 100, 2, portion{slots: 5}},
		"empty slots":               {make([]int64, 100), 0, 0, portion{slots: 100}},
		"before a crowded slot":     {[]int64{1, 1, 90_000}, 100, 0, portion{slots: 2}},
		"a crowded slot":            {[]int64{90_000, 1}, 100, 0, portion{slots: 1, keyByKey: true}},
		"a slot of huge keys":       {even, 1 << 30, 0, portion{slots: 1}},
		"the same, failing to move": {even, 1 << 30, 3, portion{slots: 1, keyByKey: true}},
	} {
		if got := nextPortion(c.counts, c.bytesPerKey, c.failures); got != c.want {
			t.Errorf("%s: the portion is %+v", name, got)
		}
	}
}
