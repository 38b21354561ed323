package e2e

import (
	"context"
	"fmt"
	"os"
	"testing"

	fw "valkeeper.dev/valkeeper/e2e/framework"
)

// ctx stands in for t.Context, which has already ended when a cleanup runs.
var ctx = context.Background()

func TestMain(m *testing.M) {
	if err := fw.Run(m); err != nil {
		fmt.Fprintln(os.Stderr, "FAIL:", err)
		os.Exit(1)
	}
}
