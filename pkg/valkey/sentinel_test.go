package valkey

import "testing"

func TestPrimaryIsHealthyUntilSentinelSuspectsIt(t *testing.T) {
	for flags, want := range map[string]bool{
		"master":                      true,
		"master,disconnected":         true,
		"s_down,master":               false,
		"s_down,master,disconnected":  false,
		"s_down,o_down,master":        false,
		"master,failover_in_progress": false,
		"":                            false,
	} {
		if flagsAreHealthy(flags) != want {
			t.Errorf("%q is healthy: %v", flags, !want)
		}
	}
}
