package e2e

import (
	"context"
	"flag"
	"fmt"
	"os"
	"testing"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/e2e/internal/suites"
)

// ctx stands in for t.Context, which has already ended when a cleanup runs.
var ctx = context.Background()

func TestMain(m *testing.M) {
	if err := run(m); err != nil {
		fmt.Fprintln(os.Stderr, "FAIL:", err)
		os.Exit(1)
	}
}

func run(m *testing.M) error {
	var selection suites.Selection
	flag.BoolVar(&selection.Thorough, "thorough", false, "also run the slow tests, on every architecture")
	flag.BoolVar(&selection.SlowOnly, "slow", false, "run only the tests that the default run leaves out")
	flag.Parse()
	if err := selection.Apply(flag.CommandLine); err != nil {
		return err
	}
	return fw.Run(m)
}
