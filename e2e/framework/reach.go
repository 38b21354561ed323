package framework

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/rand"

	"valkeeper.dev/valkeeper/e2e/internal/wire"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// CheckReach shows that the client can write to every shard by every entrance, and can reach whatever it is told of.
func (in *Instance) CheckReach(t testing.TB, c *Client) {
	t.Helper()
	// First, since a write may still get through by an address that is on its way out.
	Eventually(t, in.Name+" to announce addresses that "+c.Pod+" reaches", func() error { return in.announcesTo(t, c) })
	for _, target := range in.Entrances(t) {
		keys := wire.Keys{Target: target, Prefix: rand.String(6) + ":", Count: 100}
		Eventually(t, fmt.Sprintf("%s to write through %s in %s mode", c.Pod, target.Address, target.Mode), func() error {
			return c.Order(wire.PathSeed, keys)
		})
		Require(t, Equal("the number of keys that are missing", Must(Call[int](c, wire.PathMissing, keys))(t), 0))
	}
}

func (in *Instance) announcesTo(t testing.TB, c *Client) error {
	t.Helper()
	valkey, who, trust := in.Get(t), in.DefaultLogin(t), Must(in.clientTLS(""))(t)
	at := func(where Endpoint, as Login) wire.Target {
		return wire.Target{Mode: wire.Plain, Address: where.String(), TLS: trust}.As(as.Username, as.Password)
	}
	var members, replicas, sentinels []Endpoint
	for _, member := range valkey.Status.Members {
		where, err := in.Announced(t, member.Pod, ServerPort)
		if err != nil {
			return err
		}
		id, err := in.Info(t, member.Pod, "run_id")
		if err == nil {
			err = c.Answers(at(where, who), "INFO server", "run_id:"+id)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", member.Pod, err)
		}
		if members = append(members, where); member.Role != v1alpha1.RolePrimary {
			replicas = append(replicas, where)
		}
	}

	var errs []error
	switch valkey.Spec.Arch {
	case v1alpha1.ArchCluster:
		for _, asked := range members {
			slots, err := c.Do(at(asked, who), "CLUSTER", "SLOTS")
			if err != nil {
				return err
			}
			for _, where := range members {
				errs = append(errs, Matches("CLUSTER SLOTS at "+asked.String(), strings.Join(slots, " "), " "+regexp.QuoteMeta(where.words())+" "))
			}
		}
	case v1alpha1.ArchFailover:
		for _, pod := range in.Watchers(valkey) {
			where, err := in.Announced(t, pod, SentinelPort)
			if err != nil {
				return err
			}
			sentinels = append(sentinels, where)
		}
		via := in.ThroughSentinels(t)
		for i, asked := range sentinels {
			target := at(asked, Login{Password: via.SentinelPassword})
			errs = append(errs,
				c.isToldOf(target, "REPLICAS", via.SentinelGroup, replicas),
				c.isToldOf(target, "SENTINELS", via.SentinelGroup, slices.Concat(sentinels[:i], sentinels[i+1:])))
		}
	}
	return errors.Join(errs...)
}

// isToldOf passes if a Sentinel lists these endpoints, and none from before a change.
func (c *Client) isToldOf(sentinel wire.Target, list, group string, want []Endpoint) error {
	words, err := c.Do(sentinel, "SENTINEL", list, group)
	if err != nil {
		return fmt.Errorf("SENTINEL %s at %s: %w", list, sentinel.Address, err)
	}
	var got []Endpoint
	for i := 0; i+3 < len(words); i++ {
		if words[i] == "ip" && words[i+2] == "port" {
			got = append(got, Endpoint{words[i+1], words[i+3]})
		}
	}
	sorted := func(all []Endpoint) string {
		return fmt.Sprint(slices.SortedFunc(slices.Values(all), func(a, b Endpoint) int { return cmp.Compare(a.words(), b.words()) }))
	}
	return Equal("SENTINEL "+list+" at "+sentinel.Address, sorted(got), sorted(want))
}

var checkedMember = regexp.MustCompile(`[MS]: [0-9a-f]{40} `)

// CheckWithCLI runs valkey-cli's own check of a cluster in one of its members.
func (in *Instance) CheckWithCLI(t testing.TB) {
	t.Helper()
	script := "read -r REDISCLI_AUTH && export REDISCLI_AUTH && valkey-cli"
	if in.secure {
		script += " --tls --cacert /opt/valkeeper/run/ca.crt --cert /opt/valkeeper/run/tls.pem --key /opt/valkeeper/run/tls.pem"
	}
	script += " --cluster check 127.0.0.1:" + ServerPort + " 2>&1"
	Eventually(t, "valkey-cli to find the cluster sound", func() error {
		out, err := KubectlWithInput(in.DefaultLogin(t).Password+"\n",
			"exec", "--stdin", "--namespace", in.NS.Name, in.Primary(t, 0), "--container", ServerContainer, "--", "sh", "-c", script)
		reached := len(checkedMember.FindAllString(out, -1))
		return errors.Join(err,
			Matches("its report", out, "(?s)All nodes agree.*All 16384 slots covered"),
			Equal("the number of members that it reached", reached, int(in.Get(t).Status.DesiredMembers)))
	})
}
