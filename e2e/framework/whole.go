package framework

import (
	"errors"
	"fmt"
	"regexp"
	"testing"

	"valkeeper.dev/valkeeper/e2e/internal/wire"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// AwaitWhole waits until the instance is whole: its status is Ready, and its servers and Services confirm that. Just
// after a fault, the status alone may be stale.
func (in *Instance) AwaitWhole(t testing.TB) {
	t.Helper()
	Eventually(t, in.Name+" to be whole", func() error {
		valkey := in.Get(t)
		if err := errors.Join(upToDate(valkey), IsReady(valkey.Status)); err != nil {
			return fmt.Errorf("%w (%s: %s)", err, valkey.Status.Phase, valkey.Status.Message)
		}
		if err := in.ServersMatch(t, valkey); err != nil {
			return err
		}
		if valkey.Spec.Arch == v1alpha1.ArchCluster {
			return in.serviceAnswers(t, "PING", Pong)
		}
		return in.serviceLeadsTo(t, in.Primary(t, 0))
	})
}

// ServersMatch checks a status that says Ready against every server and Sentinel.
func (in *Instance) ServersMatch(t testing.TB, valkey *v1alpha1.Valkey) error {
	t.Helper()
	status, who := valkey.Status, in.DefaultLogin(t)
	if err := Equal("the number of members", len(status.Members), int(status.DesiredMembers)); err != nil {
		return err
	}
	primaries := map[int32][]string{}
	for _, member := range status.Members {
		role, ofShard := AsReplica, primaries[member.Shard]
		if member.Role == v1alpha1.RolePrimary {
			role, ofShard = AsPrimary, append(ofShard, member.Pod)
		}
		primaries[member.Shard] = ofShard

		pod, err := in.Pod(member.Pod)
		if err != nil {
			return err
		}
		if pod.DeletionTimestamp != nil {
			return fmt.Errorf("%s is terminating", pod.Name)
		}
		err = errors.Join(
			Equal("the role label of "+pod.Name, pod.Labels[v1alpha1.LabelRole], string(member.Role)),
			in.Answers(t, who, member.Pod, "ROLE", role))
		if err != nil {
			return err
		}
	}
	for shard, names := range primaries {
		if len(names) != 1 {
			return fmt.Errorf("the primaries of shard %d are %v", shard, names)
		}
	}

	switch valkey.Spec.Arch {
	case v1alpha1.ArchCluster:
		return in.AllAnswer(t, who, "CLUSTER INFO", `(?s)cluster_state:ok.*cluster_slots_ok:16384\b`)
	case v1alpha1.ArchFailover:
		return in.sentinelsName(t, valkey, in.Primary(t, 0))
	default:
		return nil
	}
}

func (in *Instance) sentinelsName(t testing.TB, valkey *v1alpha1.Valkey, primary string) error {
	t.Helper()
	announced, err := in.Announced(t, primary, ServerPort)
	if err != nil {
		return err
	}
	via, address := in.ThroughSentinels(t), announced.words()
	for _, pod := range in.Watchers(valkey) {
		target, err := in.Direct(Login{Password: via.SentinelPassword}, pod, SentinelPort)
		if err == nil {
			err = in.NS.Client(t).Answers(target, "SENTINEL GET-MASTER-ADDR-BY-NAME "+via.SentinelGroup, "^"+regexp.QuoteMeta(address)+"$")
		}
		if err != nil {
			return fmt.Errorf("%s: %w", pod, err)
		}
	}
	return nil
}

// SentinelPods names the Sentinels that the spec asks for.
func SentinelPods(valkey *v1alpha1.Valkey) []string {
	count := int32(3)
	if sentinel := valkey.Spec.Sentinel; sentinel != nil && sentinel.Replicas != nil {
		count = *sentinel.Replicas
	}
	var names []string
	for i := range count {
		names = append(names, fmt.Sprintf("%s-sentinel-%d", valkey.Name, i))
	}
	return names
}

func (in *Instance) serviceLeadsTo(t testing.TB, pod string) error {
	t.Helper()
	id, err := in.Info(t, pod, "run_id")
	if err != nil {
		return err
	}
	return in.serviceAnswers(t, "INFO server", "run_id:"+id)
}

// serviceAnswers asks whichever server the client Service leads to, once.
func (in *Instance) serviceAnswers(t testing.TB, command, pattern string) error {
	t.Helper()
	target := in.Service(t, in.DefaultLogin(t))
	target.Mode, target.Retry = wire.Plain, false
	return in.NS.Client(t).Answers(target, command, pattern)
}
