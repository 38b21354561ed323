//go:build sweep

package e2e

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/e2e/internal/audit"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// reach says whether the API server can call a node that is under a fault.
type reach int

const (
	reachable reach = iota + 1
	unreachable
)

// strike is a blow as it falls: whom it finds, and what it does to them.
type strike struct {
	*bout
	blow
	audit.Fault
	notes []string
	// end undoes it. afterAll finishes what end could not do while other faults lasted. Either may be nil.
	end, afterAll func()
}

func (s *strike) String() string {
	text := fmt.Sprintf("%s to %s  %s at %s %s, hit %v", audit.Clock(s.Began), audit.Clock(s.Ended), s.name, s.aim, strings.Join(s.notes, " "), s.Hit)
	if s.Blinds {
		text += " and the operator"
	}
	return text
}

func (s *strike) note(format string, args ...any) {
	s.notes = append(s.notes, fmt.Sprintf(format, args...))
}

func (s *strike) hit(all ...corev1.Pod) {
	for _, pod := range all {
		if !slices.Contains(s.Hit, pod.Name) {
			s.Hit = append(s.Hit, pod.Name)
		}
	}
}

func isSentinel(pod corev1.Pod) bool { return strings.Contains(pod.Name, "-sentinel-") }

func isPrimary(pod corev1.Pod) bool {
	return pod.Labels[v1alpha1.LabelRole] == string(v1alpha1.RolePrimary)
}

// servers returns the members and Sentinels of every instance.
func (a *arena) servers(t *testing.T) []corev1.Pod {
	t.Helper()
	return fw.Must(fw.Kube.CoreV1().Pods(a.ns.Name).List(ctx, metav1.ListOptions{LabelSelector: v1alpha1.LabelInstance}))(t).Items
}

// leader returns the operator's pod that holds the Lease, if there is one.
func (a *arena) leader(t *testing.T) []corev1.Pod {
	t.Helper()
	holder := fw.LeaseHolder(t)
	return slices.DeleteFunc(fw.OperatorPods(t), func(pod corev1.Pod) bool { return pod.Name != holder })
}

// target goes by the roles at the start of the round, so that two blows at the primary meet the same member.
func (s *strike) target(t *testing.T, in *fw.Instance) (corev1.Pod, bool) {
	shard := "0"
	if in.Name == string(v1alpha1.ArchCluster) {
		shard = strconv.Itoa(s.shard)
	}
	all := slices.DeleteFunc(in.Pods(t), func(pod corev1.Pod) bool {
		if s.aim == atSentinel || isSentinel(pod) {
			return s.aim != atSentinel || !isSentinel(pod)
		}
		return pod.Labels[v1alpha1.LabelShard] != shard || slices.Contains(s.primaries, pod.Name) != (s.aim == atPrimary)
	})
	if len(all) == 0 {
		return corev1.Pod{}, false
	}
	if i := slices.IndexFunc(all, isPrimary); i >= 0 {
		return all[i], true
	}
	return all[s.choice%len(all)], true
}

// targets returns the pod that is aimed at in each instance that has one.
func (s *strike) targets(t *testing.T) (all []corev1.Pod) {
	for _, in := range s.instances {
		if pod, found := s.target(t, in); found {
			all = append(all, pod)
		}
	}
	return all
}

// awaitPromotion gives a failover the time that it usually takes. None need come: the blows so far may have spared
// the primary, or a shard may rightly wait for it. The blow then meets the replica.
func (s *strike) awaitPromotion(t *testing.T) {
	limit := fw.FailureTimeout / 2
	if slices.ContainsFunc(s.strikes, func(earlier *strike) bool { return earlier.end != nil }) {
		limit = 2 * fw.FailureTimeout
	}
	for start := time.Now(); time.Since(start) < limit; time.Sleep(200 * time.Millisecond) {
		if pod, _ := s.target(t, s.instances[s.focus]); isPrimary(pod) {
			return
		}
	}
}

// node returns where the blow's aim is, or any node if that is nowhere.
func (s *strike) node(t *testing.T) string {
	var found []corev1.Pod
	if s.aim == atOperator {
		found = s.leader(t)
	} else if pod, exists := s.target(t, s.instances[s.focus]); exists {
		found = append(found, pod)
	} else {
		found = s.targets(t)
	}
	if len(found) == 0 || found[0].Spec.NodeName == "" {
		return fw.Workers[s.choice%len(fw.Workers)]
	}
	return found[0].Spec.NodeName
}

// claimNode passes over a node that is under a fault already, because one would replace the other.
func (s *strike) claimNode(t *testing.T, state reach) string {
	node := s.node(t)
	for s.struck[node] != 0 {
		node = fw.Workers[(slices.Index(fw.Workers, node)+1)%len(fw.Workers)]
	}
	s.struck[node] = state
	s.note("on %s", node)
	return node
}

// outage records who is on the nodes, now and at the end, when it runs the command on the first of them.
func (s *strike) outage(t *testing.T, command string, nodes ...string) {
	elsewhere := func(pod corev1.Pod) bool { return !slices.Contains(nodes, pod.Spec.NodeName) }
	record := func() {
		s.hit(slices.DeleteFunc(s.servers(t), elsewhere)...)
		s.Blinds = s.Blinds || len(slices.DeleteFunc(s.leader(t), elsewhere)) > 0
	}
	record()
	s.end = func() {
		record()
		fw.TestCluster(t, command, nodes[0])
		delete(s.struck, nodes[0])
	}
}
