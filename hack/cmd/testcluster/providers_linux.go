package main

import (
	"context"

	"valkeeper.dev/valkeeper/hack/internal/cluster"
	"valkeeper.dev/valkeeper/hack/internal/native"
)

var platformCandidates = []candidate{{
	name: "native", check: native.Check, open: func(state cluster.State) cluster.Provider { return native.New(state) },
}}

// runMachine takes over when the native provider has started this program inside a machine.
func runMachine(ctx context.Context, args []string) (handled bool, err error) {
	if args[0] != native.MachineCommand {
		return false, nil
	}
	return true, native.RunMachine(ctx, args[1:])
}
