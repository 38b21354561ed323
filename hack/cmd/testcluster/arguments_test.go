package main

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"valkeeper.dev/valkeeper/hack/internal/cluster"
)

func TestParsePeers(t *testing.T) {
	for args, want := range map[string][]string{
		"":                  {"all"},
		"--from a b":        {"a", "b"},
		"--from a --from b": {"a", "b"},
		"--from=a,b":        {"a", "b"},
		"--from":            nil,
		"a b":               nil,
	} {
		got, err := parsePeers(strings.Fields(args))
		if !slices.Equal(got, want) || errors.Is(err, errUsage) != (want == nil) {
			t.Errorf("parsePeers(%q) = %v, %v; want %v", args, got, err, want)
		}
	}
}

func TestParseOptions(t *testing.T) {
	for args, want := range map[string]error{
		"--nodes 1 --ip-family dual --dns-domain example.test": nil,
		"--nodes 0":        cluster.ErrInvalid,
		"--ip-family ipx":  cluster.ErrInvalid,
		"--dns-domain a_b": cluster.ErrInvalid,
		"3":                errUsage,
	} {
		if _, err := parseOptions(strings.Fields(args)); !errors.Is(err, want) {
			t.Errorf("parseOptions(%q): got %v, want %v", args, err, want)
		}
	}
}
