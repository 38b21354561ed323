package plan

import (
	"flag"
	"os"
	"testing"
)

// TestMain makes the property tests repeatable. -rapid.seed=0 draws a new seed, and -rapid.checks sets their length.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "2000", "rapid.nofailfile": "true", "rapid.shrinktime": "2s"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}
