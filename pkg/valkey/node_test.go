package valkey

import (
	"fmt"
	"math"
	"testing"
	"time"
)

func TestOnlyAFollowersHoldSupersedes(t *testing.T) {
	for name, c := range map[string]struct {
		left int64
		want bool
	}{
		"a new hold":           {SupersededHold.Milliseconds(), true},
		"one of a week ago":    {(SupersededHold - 7*24*time.Hour).Milliseconds(), true},
		"no pause":             {0, false},
		"a handover":           {3000, false},
		"a shutdown":           {math.MaxInt64 - time.Now().UnixMilli(), false},
		"a person's ten years": {(3650 * 24 * time.Hour).Milliseconds(), false},
		"a person's nines":     {999_999_999_999, false},
	} {
		if got := parseInfo(fmt.Sprintf("paused_timeout_milliseconds:%d\r\n", c.left)).Superseded; got != c.want {
			t.Errorf("%s: superseded is %t", name, got)
		}
	}
}
