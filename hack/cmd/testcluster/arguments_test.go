package main

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"valkeeper.dev/valkeeper/hack/internal/cluster"
	"valkeeper.dev/valkeeper/hack/internal/partition"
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

func TestParsePartition(t *testing.T) {
	for args, want := range map[string]partition.Cut{
		"--from a":                       {},
		"--one-way --from a":             {SpareIncoming: true},
		"--from a --one-way=in --reject": {SpareOutgoing: true, Reject: true},
	} {
		peers, got, err := parsePartition(strings.Fields(args))
		if err != nil || got != want || !slices.Equal(peers, []string{"a"}) {
			t.Errorf("parsePartition(%q) = %v, %+v, %v; want %+v", args, peers, got, err, want)
		}
	}
	for _, args := range []string{"--one-way=up", "--one-way --one-way=in"} {
		if _, _, err := parsePartition(strings.Fields(args)); !errors.Is(err, errUsage) {
			t.Errorf("parsePartition(%q): got %v, want the usage", args, err)
		}
	}
}

func TestParseOptions(t *testing.T) {
	for args, want := range map[string]error{
		"--nodes 1 --ip-family dual --dns-domain example.test": nil,
		"--nodes 0":                      cluster.ErrInvalid,
		"--ip-family ipx":                cluster.ErrInvalid,
		"--dns-domain a_b":               cluster.ErrInvalid,
		"--second-site":                  nil,
		"--second-site --ip-family dual": cluster.ErrInvalid,
		"3":                              errUsage,
	} {
		if _, err := parseOptions(strings.Fields(args)); !errors.Is(err, want) {
			t.Errorf("parseOptions(%q): got %v, want %v", args, err, want)
		}
	}
}
