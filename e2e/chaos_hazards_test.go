//go:build sweep

package e2e

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/e2e/internal/audit"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// hazard is a fault that waits for no repair, since another fault may rightly keep that from coming.
type hazard struct {
	name string
	kind audit.Kind
	aims []aim
	// lasts is set if it goes on until it is ended, and outlasts if that is after the lost-node timeout.
	lasts, outlasts bool
	needsStorage    bool
	// once keeps it from being drawn twice for a round.
	once bool
	// onlyFirst keeps it to a whole shard. On the last good copy it would rightly take a person to go on.
	onlyFirst bool
	begin     func(t *testing.T, s *strike)
}

var (
	anyMember = []aim{atPrimary, atPrimary, atReplica, atPromoted}
	anyServer = append([]aim{atSentinel}, anyMember...)
	anyone    = append([]aim{atOperator}, anyServer...)
)

var nodeHazards = []hazard{
	{name: "power off", kind: audit.PowerCut, aims: anyone, lasts: true, begin: cutPower},
	{name: "long power off", kind: audit.PowerCut, aims: anyone, lasts: true, outlasts: true, begin: cutPower},
	{name: "cut", kind: audit.Cut, aims: anyone, lasts: true, begin: cutFromAll()},
	{name: "long cut", kind: audit.LongCut, aims: anyone, lasts: true, outlasts: true, begin: cutFromAll()},
	{name: "outgoing cut", kind: audit.Cut, aims: anyone, lasts: true, begin: cutFromAll("--one-way=out")},
	{name: "incoming cut", kind: audit.Cut, aims: anyone, lasts: true, begin: cutFromAll("--one-way=in")},
	{name: "rejecting cut", kind: audit.Cut, aims: anyone, lasts: true, begin: cutFromAll("--reject")},
	{name: "cut between two nodes", kind: audit.Cut, aims: anyone, lasts: true, begin: cutFromPeer},
	{name: "API server lost", kind: audit.Harmless, aims: anyone, lasts: true, begin: cutFromAPI},
	{name: "API server lost for long", kind: audit.LongCut, aims: anyServer, lasts: true, outlasts: true, begin: cutFromAPI},
}

var podHazards = []hazard{
	{name: "server killed", kind: audit.Crash, aims: anyServer, begin: runScript(fw.SignalServer("KILL"))},
	{name: "container killed", kind: audit.Crash, aims: anyServer, begin: runScript(fw.KillContainer)},
	{name: "server frozen", kind: audit.Crash, aims: anyServer, lasts: true, begin: freezeServers},
	{name: "pod deleted", kind: audit.Deletion, aims: anyServer, begin: removePods(fw.Gracefully)},
	{name: "pod evicted", kind: audit.Deletion, aims: anyMember, begin: evictPods},
	{name: "pod force-deleted", kind: audit.ForceDeletion, aims: anyServer, begin: removePods(fw.ByForce)},
	{name: "volume wiped", kind: audit.DiskLoss, aims: []aim{atPrimary, atReplica}, needsStorage: true, onlyFirst: true, begin: wipeVolumes},
	{name: "AOF damaged", kind: audit.DiskLoss, aims: []aim{atPrimary, atReplica}, needsStorage: true, onlyFirst: true,
		begin: runScript(`for log in /data/appendonlydir/*.incr.aof; do echo damaged 1<>"$log"; done; ` + fw.KillContainer)},
	{name: "Sentinels lost", aims: []aim{atAll}, begin: loseSentinels},
	{name: "operator killed", aims: []aim{atOperator}, begin: killOperator},
	{name: "operator stopped", aims: []aim{atOperator}, lasts: true, once: true, begin: suspendOperator},
}

var changeHazards = []hazard{
	{name: "handover", aims: []aim{atReplica}, begin: askForHandover},
	{name: "cordon", aims: anyMember, lasts: true, once: true, begin: cordonNode},
	{name: "status erased", aims: []aim{atAll}, begin: func(t *testing.T, s *strike) {
		for _, in := range s.instances {
			in.EraseStatus(t)
		}
	}},
	{name: "roll", kind: audit.Change, aims: []aim{atAll}, begin: func(t *testing.T, s *strike) { s.edit(t, fw.RestartSpec(), fw.Architectures) }},
	{name: "volumes grown", kind: audit.Change, aims: []aim{atAll}, needsStorage: true, begin: func(t *testing.T, s *strike) {
		s.edit(t, fmt.Sprintf("storage: {size: %dGi}", s.instances[0].Get(t).Spec.Storage.Size.Value()>>30+1), fw.Architectures)
	}},
	{name: "stopped and started", kind: audit.Change, aims: []aim{atAll}, needsStorage: true, lasts: true, once: true, begin: func(t *testing.T, s *strike) {
		s.edit(t, "stopped: true", fw.Architectures)
		s.end = func() { s.edit(t, "stopped: false", fw.Architectures) }
	}},
	thereAndBack("live option", audit.Harmless, "config: {hz: 20}", "config: {hz: null}", fw.Architectures...),
	thereAndBack("option that needs a restart", audit.Change, "config: {tcp-backlog: 600}", "config: {tcp-backlog: null}", fw.Architectures...),
	thereAndBack("memory resized", audit.Change, fw.MemorySpec("384Mi"), fw.MemorySpec("256Mi"), fw.Architectures...),
	thereAndBack("replicas scaled", audit.Change, "replicasPerShard: 2", "replicasPerShard: null", fw.Architectures...),
	thereAndBack("reshard", audit.Harmless, "shards: 4", "shards: null", v1alpha1.ArchCluster),
	thereAndBack("converted", audit.Change, "arch: failover", "arch: replica", v1alpha1.ArchReplica),
	thereAndBack("Sentinels scaled", audit.Harmless, "sentinel: {replicas: 5}", "sentinel: null", v1alpha1.ArchFailover),
}

func thereAndBack(name string, kind audit.Kind, there, back string, archs ...v1alpha1.Arch) hazard {
	return hazard{name: name, kind: kind, aims: []aim{atAll}, lasts: true, once: true, begin: func(t *testing.T, s *strike) {
		s.edit(t, there, archs)
		s.end = func() { s.edit(t, back, archs) }
	}}
}

func (s *strike) edit(t *testing.T, spec string, archs []v1alpha1.Arch) {
	for _, in := range s.instances {
		if slices.Contains(archs, v1alpha1.Arch(in.Name)) {
			in.Edit(t, spec)
			s.hit(in.Pods(t)...)
		}
	}
}

func cutPower(t *testing.T, s *strike) {
	node := s.claimNode(t, unreachable)
	s.outage(t, "power-on", node)
	fw.TestCluster(t, "power-off", node)
}

func cutFromAll(flags ...string) func(*testing.T, *strike) {
	return func(t *testing.T, s *strike) {
		node := s.claimNode(t, unreachable)
		s.outage(t, "heal", node)
		fw.TestCluster(t, append([]string{"partition", node}, flags...)...)
	}
}

func cutFromPeer(t *testing.T, s *strike) {
	node := s.claimNode(t, reachable)
	peer := fw.Workers[(slices.Index(fw.Workers, node)+1+s.choice%2)%len(fw.Workers)]
	flags := [][]string{nil, {"--one-way"}, {"--reject"}}[s.choice%3]
	s.note("from %s %v", peer, flags)
	s.outage(t, "heal", node, peer)
	fw.TestCluster(t, append([]string{"partition", node, "--from", peer}, flags...)...)
}

func cutFromAPI(t *testing.T, s *strike) {
	node := s.claimNode(t, unreachable)
	s.outage(t, "heal", node)
	fw.TestCluster(t, "partition", node, "--from", "control-plane")
}

func cordonNode(t *testing.T, s *strike) {
	node := s.node(t)
	s.note("on %s", node)
	s.end = fw.Cordon(t, node)
}

// shellIn runs a script in those of the pods that the API server can reach, and returns them. The shell may die with
// its container, and another fault may have ended that already, so an error is only noted.
func (s *strike) shellIn(all []corev1.Pod, script string) []corev1.Pod {
	reached := slices.DeleteFunc(slices.Clone(all), func(pod corev1.Pod) bool {
		return s.struck[pod.Spec.NodeName] == unreachable || pod.Status.Phase != corev1.PodRunning
	})
	limited, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	errs := make([]error, len(reached))
	var running sync.WaitGroup
	for i, pod := range reached {
		running.Go(func() {
			errs[i] = exec.CommandContext(limited, os.Getenv("VALKEEPER_KUBECTL"), "--kubeconfig", fw.Kubeconfig, "--cache-dir", fw.KubectlHome,
				"exec", "--namespace", pod.Namespace, pod.Name, "--container", pod.Spec.Containers[0].Name, "--", "sh", "-c", script).Run()
		})
	}
	running.Wait()
	for i, err := range errs {
		if err != nil {
			s.note("(%s: %v)", reached[i].Name, err)
		}
	}
	return reached
}

func (s *strike) kill(targets []corev1.Pod, script string) []corev1.Pod {
	reached := s.shellIn(targets, script)
	s.hit(reached...)
	for _, pod := range reached {
		s.kills[pod.UID]++
	}
	return reached
}

func runScript(script string) func(*testing.T, *strike) {
	return func(t *testing.T, s *strike) { s.kill(s.targets(t), script) }
}

func freezeServers(t *testing.T, s *strike) {
	frozen := s.kill(s.targets(t), fw.SignalServer("STOP"))
	var late []corev1.Pod
	s.end = func() {
		late = slices.DeleteFunc(slices.Clone(frozen), func(pod corev1.Pod) bool { return s.struck[pod.Spec.NodeName] != unreachable })
		s.shellIn(frozen, fw.SignalServer("CONT"))
	}
	s.afterAll = func() { s.shellIn(late, fw.SignalServer("CONT")) }
}

func (s *strike) remove(t *testing.T, how metav1.DeleteOptions, targets []corev1.Pod) {
	for _, pod := range targets {
		if err := fw.Kube.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, how); !apierrors.IsNotFound(err) {
			fw.Require(t, err)
			s.hit(pod)
		}
	}
}

func removePods(how metav1.DeleteOptions) func(*testing.T, *strike) {
	return func(t *testing.T, s *strike) { s.remove(t, how, s.targets(t)) }
}

func evictPods(t *testing.T, s *strike) {
	for _, pod := range s.targets(t) {
		// A refusal comes with a Retry-After, for which the client would otherwise wait ten times.
		err := fw.Kube.CoreV1().RESTClient().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("eviction").
			MaxRetries(0).SetHeader("Content-Type", "application/json").Body(&policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: pod.Name}}).Do(ctx).Error()
		if apierrors.IsTooManyRequests(err) || apierrors.IsNotFound(err) {
			s.note("(%s: %v)", pod.Name, err)
			continue
		}
		fw.Require(t, err)
		s.hit(pod)
	}
}

func wipeVolumes(t *testing.T, s *strike) {
	targets := s.targets(t)
	for _, pod := range targets {
		s.ns.Delete(t, fw.Claims, fw.ClaimOf(pod.Name))
	}
	s.remove(t, fw.ByForce, targets)
}

func loseSentinels(t *testing.T, s *strike) {
	s.remove(t, fw.ByForce, slices.DeleteFunc(s.servers(t), func(pod corev1.Pod) bool { return !isSentinel(pod) }))
}

func killOperator(t *testing.T, s *strike) {
	s.Blinds = true
	s.remove(t, fw.ByForce, s.leader(t))
}

func suspendOperator(t *testing.T, s *strike) {
	s.Blinds = true
	s.end = func() { fw.PatchOperator(t, fmt.Sprintf(`{"spec": {"replicas": %d}}`, fw.OperatorReplicas)) }
	fw.PatchOperator(t, `{"spec": {"replicas": 0}}`)
}

func askForHandover(t *testing.T, s *strike) {
	for _, pod := range s.targets(t) {
		err := s.ns.Patch(t, fw.Pods, pod.Name, fmt.Sprintf("metadata: {annotations: {%q: 'true'}}", v1alpha1.AnnotationPromote))
		if !apierrors.IsNotFound(err) {
			fw.Require(t, err)
			s.hit(pod)
		}
	}
}
