package e2e

import (
	"errors"
	"fmt"
	"regexp"
	"testing"

	"valkeeper.dev/valkeeper/e2e/internal/wire"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// awaitWhole waits until the instance is Ready and its servers bear that out. Just after a fault, the status alone
// may still tell of the time before it.
func (in *instance) awaitWhole(t testing.TB) {
	t.Helper()
	eventually(t, in.name+" to be whole", func() error {
		valkey := in.get(t)
		if err := errors.Join(upToDate(valkey), isReady(valkey.Status)); err != nil {
			return fmt.Errorf("%w (%s: %s)", err, valkey.Status.Phase, valkey.Status.Message)
		}
		if err := in.serversMatch(t, valkey); err != nil {
			return err
		}
		if valkey.Spec.Arch == v1alpha1.ArchCluster {
			return in.serviceAnswers(t, "PING", pong)
		}
		return in.serviceLeadsTo(t, in.primary(t, 0))
	})
}

// serversMatch checks a status that says Ready against every server and Sentinel.
func (in *instance) serversMatch(t testing.TB, valkey *v1alpha1.Valkey) error {
	t.Helper()
	status, who := valkey.Status, in.defaultLogin(t)
	if err := equal("the number of members", len(status.Members), int(status.DesiredMembers)); err != nil {
		return err
	}
	primaries := map[int32][]string{}
	for _, member := range status.Members {
		role, ofShard := asReplica, primaries[member.Shard]
		if member.Role == v1alpha1.RolePrimary {
			role, ofShard = asPrimary, append(ofShard, member.Pod)
		}
		primaries[member.Shard] = ofShard

		pod, err := in.pod(member.Pod)
		if err != nil {
			return err
		}
		if pod.DeletionTimestamp != nil {
			return fmt.Errorf("%s is terminating", pod.Name)
		}
		err = errors.Join(
			equal("the role label of "+pod.Name, pod.Labels[v1alpha1.LabelRole], string(member.Role)),
			in.answers(t, who, member.Pod, "ROLE", role))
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
		return in.allAnswer(t, who, "CLUSTER INFO", `(?s)cluster_state:ok.*cluster_slots_ok:16384\b`)
	case v1alpha1.ArchFailover:
		return in.sentinelsName(t, valkey, in.primary(t, 0))
	default:
		return nil
	}
}

func (in *instance) sentinelsName(t testing.TB, valkey *v1alpha1.Valkey, primary string) error {
	t.Helper()
	announced, err := in.announced(t, primary, serverPort)
	if err != nil {
		return err
	}
	via, address := in.throughSentinels(t), announced.words()
	for _, pod := range in.watchers(valkey) {
		target, err := in.direct(login{password: via.SentinelPassword}, pod, sentinelPort)
		if err == nil {
			err = in.ns.client(t).answers(target, "SENTINEL GET-MASTER-ADDR-BY-NAME "+via.SentinelGroup, "^"+regexp.QuoteMeta(address)+"$")
		}
		if err != nil {
			return fmt.Errorf("%s: %w", pod, err)
		}
	}
	return nil
}

// sentinelPods names the Sentinels that the spec asks for.
func sentinelPods(valkey *v1alpha1.Valkey) []string {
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

func (in *instance) serviceLeadsTo(t testing.TB, pod string) error {
	t.Helper()
	id, err := in.info(t, pod, "run_id")
	if err != nil {
		return err
	}
	return in.serviceAnswers(t, "INFO server", "run_id:"+id)
}

// serviceAnswers asks whichever server the client Service leads to, once.
func (in *instance) serviceAnswers(t testing.TB, command, pattern string) error {
	t.Helper()
	target := in.service(t, in.defaultLogin(t))
	target.Mode, target.Retry = wire.Plain, false
	return in.ns.client(t).answers(target, command, pattern)
}
