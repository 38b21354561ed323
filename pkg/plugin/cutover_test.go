package plugin

import "testing"

func TestACutoverIsFollowedToItsEnd(t *testing.T) {
	const (
		follows, safe, forced = "source: {instanceName: old}", "source: {cutover: Safe}", "source: {cutover: Force}"
		over                  = ", source: {state: CutOver, message: stop the old servers}"
		waits                 = ", source: {state: Following, lagBytes: 2048, lagSeconds: 1, message: the source still takes writes}"
		lost                  = ", source: {state: Disconnected, lagSeconds: 60}"
		setsSafe, setsForce   = `^\S+ {"metadata":{"uid":"u1"},"spec":{"source":{"cutover":"Safe"}}}$`, `{"cutover":"Force"}`
		stands                = `had not cut over.*the source is the one to write to.*The request stands.*kubectl patch vk cache -n shop .*"cutover":null}}}'\n`
	)
	before, waiting := valkey(1, follows, ready(1)+waits), valkey(2, safe, ready(2)+waits)
	for name, test := range map[string]struct {
		flags   string
		answers []string
		want    outcome
	}{
		"safe": {"", []string{before, waiting, valkey(2, safe, ready(2)+over)},
			outcome{0, "^cache has cut over, and takes writes\nstop the old servers\n$", "Following, 1s and 2Ki behind; the source still takes writes\n$", setsSafe}},
		"forced past a refusal": {"--force", []string{
			before, valkey(2, forced, stalledBy(2, "SourceRefused")+lost), valkey(2, forced, ready(2)+", source: {state: CutOver, lagSeconds: 61}"),
		}, outcome{0, "it gave up a lag of 1m1s and 0B\n$", `Disconnected.*Stalled \(SourceRefused\): why`, setsForce}},
		"forced in vain": {"--force", []string{before, valkey(2, forced, stalledBy(2, "CutoverBlocked"))},
			outcome{1, "", "CutoverBlocked.*took no writes.\nThe request stands", setsForce}},
		"a stall":     {"", []string{before, valkey(2, safe, stalledBy(2, "SourceRefused"))}, outcome{1, "", `Stalled \(SourceRefused\): why.*` + stands + "$", setsSafe}},
		"a timeout":   {"--timeout 1s", []string{before, waiting}, outcome{1, "", "last seen: Following.*" + stands + "$", setsSafe}},
		"no source":   {"--timeout 1s", []string{before, valkey(2, safe, ready(2)+lost)}, outcome{1, "", stands + "If the source is gone.*cutover --force cache", setsSafe}},
		"Ctrl-C":      {"", []string{before, waiting, "interrupt"}, outcome{exitInterrupted, "", "no longer waiting\ncache " + stands, setsSafe}},
		"a pause":     {"", []string{before, valkey(3, safe+", paused: true", ready(3)+waits)}, outcome{1, "", "paused or stopped.*" + stands, setsSafe}},
		"withdrawn":   {"", []string{before, valkey(3, follows, ready(3)+waits)}, outcome{1, "", "someone else has withdrawn", setsSafe}},
		"too late":    {"", []string{before, valkey(3, follows, ready(2)+waits), valkey(3, follows, ready(3)+over)}, outcome{0, "has cut over", "asked", setsSafe}},
		"no waiting":  {"--wait=false", []string{before, "403"}, outcome{0, `^asked cache to cut over \(Safe\)\n$`, "", setsSafe}},
		"done before": {"--force", []string{valkey(1, "", ready(1)+over)}, outcome{0, "^cache has already cut over\nstop the old servers\n$", "", ""}},
		"an earlier source's cutover": {"--timeout 1s", []string{valkey(2, follows, ready(1)+over), valkey(3, safe, ready(1)+over)},
			outcome{1, "", stands, setsSafe}},
		"nothing to follow": {"", []string{valkey(1, "", ready(1))}, outcome{1, "", "has no spec.source", ""}},
		"superseded":        {"", []string{valkey(1, safe, ready(1)+", source: {state: Superseded}")}, outcome{1, "", "to switch back", ""}},
		"paused":            {"", []string{valkey(1, follows+", paused: true", ready(1))}, outcome{1, "", "kubectl valkey resume cache", ""}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			run(t.Context(), t, instance(test.answers...), "cutover cache "+test.flags).expect(t, test.want)
		})
	}
}
