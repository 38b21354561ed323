//go:build !linux

package main

import "context"

// The native provider exists only on Linux.
var platformCandidates []candidate

func runMachine(context.Context, []string) (handled bool, err error) { return false, nil }
