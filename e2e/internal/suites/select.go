package suites

import (
	"errors"
	"flag"
	"strings"
)

// Selection says which of the tests to run. The zero value is the default run.
type Selection struct {
	// Thorough adds the slow tests.
	Thorough bool
	// SlowOnly runs the slow tests and no others.
	SlowOnly bool
}

// Apply sets the -run or -skip flag of the testing package. If -run is already set, it alone decides.
func (s Selection) Apply(flags *flag.FlagSet) error {
	switch {
	case s.Thorough && s.SlowOnly:
		return errors.New("choose either -thorough or -slow")
	case s.Thorough || flags.Lookup("test.run").Value.String() != "":
		return nil
	case s.SlowOnly:
		return flags.Set("test.run", slowPattern())
	default:
		skipped := slowPattern() + "|" + flags.Lookup("test.skip").Value.String()
		return flags.Set("test.skip", strings.TrimSuffix(skipped, "|"))
	}
}
