//go:build sweep

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/e2e/internal/audit"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

const (
	lostNodeTimeout = 5 * time.Second
	// nodeGrace is how long the test cluster takes to call a silent node NotReady.
	nodeGrace = 15 * time.Second
	// longOutage leaves the operator some seconds to act on a lost node.
	longOutage = nodeGrace + lostNodeTimeout + 6*time.Second
	// leadIn gives each round writes that are too old to pass for a tail.
	leadIn = fw.FailureTimeout
)

// arena is an instance of each architecture, named after it. They meet every blow together, as blows are slow.
type arena struct {
	ns        *fw.Namespace
	storage   bool
	instances []*fw.Instance
	seeded    map[*fw.Instance]fw.Dataset
	kills     map[types.UID]int
}

func newArena(t *testing.T, data string) *arena {
	a := &arena{ns: fw.NewNamespace(t), storage: data == fw.WithStorage, seeded: map[*fw.Instance]fw.Dataset{}, kills: map[types.UID]int{}}
	for _, arch := range fw.Architectures {
		// With both copies of a shard on one node, a single fault would rightly lose data.
		a.instances = append(a.instances, a.ns.CreateInstance(t, string(arch), fw.ArchSpec(arch), data, fw.MemorySpec("256Mi"), "spread: Required"))
	}
	for _, node := range fw.Workers {
		startJournalClient(t, a.ns, node)
	}
	for _, in := range a.instances {
		a.seeded[in] = in.Seed(t)
	}
	return a
}

// renewBruised replaces the pods whose next restart the kubelet would delay by more than ten seconds.
func (a *arena) renewBruised(t *testing.T) {
	for _, in := range a.instances {
		for _, pod := range in.Pods(t) {
			if a.kills[pod.UID] >= 2 {
				in.DeletePods(t, fw.Gracefully, pod.Name)
				in.AwaitWhole(t)
			}
		}
	}
}

// bout is a round as it is played.
type bout struct {
	*arena
	round
	// primaries are those of its start.
	primaries []string
	struck    map[string]reach // by node
	strikes   []*strike
	recovery  []string
}

// play returns whether the arena is fit for another round, which it is after a failed audit.
func (a *arena) play(t *testing.T, name string, r round) (whole bool) {
	played := false
	t.Run(name, func(t *testing.T) {
		played = true
		a.renewBruised(t)
		b, began := &bout{arena: a, round: r, struck: map[string]reach{}}, time.Now()
		var witnesses []*witness
		for _, in := range a.instances {
			witnesses = append(witnesses, startWitness(t, in, fw.Workers[r.shard]))
			b.primaries = append(b.primaries, in.Primaries(t)...)
		}
		t.Cleanup(func() { b.report(t, began) })
		time.Sleep(leadIn)
		b.inflict(t)
		b.awaitRecovery(t)
		for _, w := range witnesses {
			b.judge(t, w, began)
		}
		whole = true
	})
	// -run may have left the round out.
	return whole || !played
}

// inflict sleeps for the drawn times, which are part of the faults.
func (b *bout) inflict(t *testing.T) {
	finish := func(s *strike) {
		if end := s.end; end != nil {
			s.end = nil
			end()
			s.Ended = time.Now()
		}
	}
	for _, drawn := range b.blows {
		s := &strike{bout: b, blow: drawn, Fault: audit.Fault{Kind: drawn.kind}}
		t.Cleanup(func() { finish(s) })
		if s.aim == atPromoted {
			s.awaitPromotion(t)
			s.delay /= 4
		}
		time.Sleep(s.delay)
		b.strikes = append(b.strikes, s)
		s.Began = time.Now()
		s.begin(t, s)
		s.Struck, s.Ended = time.Now(), time.Now()
	}
	for _, i := range b.ends {
		s := b.strikes[i]
		if s.end == nil {
			continue
		}
		if s.outlasts {
			s.endDelay = max(s.endDelay, time.Until(s.Struck.Add(longOutage)))
		}
		time.Sleep(s.endDelay)
		finish(s)
		// Waiting for the other blows can make a long outage of any.
		if s.Kind == audit.Cut && s.Ended.Sub(s.Began) > nodeGrace {
			s.Kind = audit.LongCut
		}
	}
	for _, s := range b.strikes {
		if s.afterAll != nil {
			s.afterAll()
		}
	}
}

func (b *bout) awaitRecovery(t *testing.T) {
	for _, node := range fw.Workers {
		fw.AwaitNode(t, node)
		awaitAnswer(t, b.ns.ClientOn(t, node))
	}
	fw.AwaitLeader(t)
	b.recovery = append(b.recovery, audit.Clock(time.Now())+"  the nodes and the operator are back")
	for _, in := range b.instances {
		in.AwaitWhole(t)
		b.recovery = append(b.recovery, audit.Clock(time.Now())+"  "+in.Name+" is found whole")
	}
}

func (b *bout) judge(t *testing.T, w *witness, began time.Time) {
	history := audit.History{
		Cluster: w.Arch(t) == v1alpha1.ArchCluster, Storage: b.storage, FailureTimeout: fw.FailureTimeout,
		Members: w.members, Writes: w.testify(t),
	}
	for _, s := range b.strikes {
		history.Faults = append(history.Faults, s.Fault)
	}
	history.DataLost = slices.ContainsFunc(b.events(t, began), func(e corev1.Event) bool {
		return e.InvolvedObject.Name == w.Name && e.Reason == v1alpha1.EventDataLost && e.Type == corev1.EventTypeWarning
	})
	losses, err := audit.Judge(history)
	summary := fmt.Sprintf("%s acknowledged %d writes", w.Name, len(history.Writes))
	for _, loss := range losses {
		summary += "\nlost " + loss.String()
	}
	t.Log(summary)
	if err != nil {
		t.Errorf("%s: %v", w.Name, err)
	}

	// Keys from before the round can go only with a whole shard.
	if missing := b.seeded[w.Instance].Missing(t); missing > 0 {
		if !slices.ContainsFunc(losses, func(l audit.Loss) bool { return l.Cause == audit.EveryCopy }) {
			t.Errorf("%s has lost %d keys from before the round", w.Name, missing)
		}
		b.seeded[w.Instance].Write(t)
	}
}

// events returns the operator's Events since a time, which they tell to the second.
func (a *arena) events(t *testing.T, since time.Time) []corev1.Event {
	all := fw.Must(fw.Kube.CoreV1().Events(a.ns.Name).List(ctx, metav1.ListOptions{FieldSelector: "involvedObject.kind=Valkey"}))(t).Items
	all = slices.DeleteFunc(all, func(e corev1.Event) bool { return e.LastTimestamp.Time.Before(since.Truncate(time.Second)) })
	slices.SortStableFunc(all, func(a, b corev1.Event) int { return a.LastTimestamp.Compare(b.LastTimestamp.Time) })
	return all
}

func (b *bout) report(t *testing.T, began time.Time) {
	var out strings.Builder
	fmt.Fprintf(&out, "history from %s to %s, with the primaries %v:", audit.Clock(began), audit.Clock(time.Now()), b.primaries)
	for _, s := range b.strikes {
		fmt.Fprintf(&out, "\n%s", s)
	}
	for _, line := range b.recovery {
		fmt.Fprintf(&out, "\n%s", line)
	}
	if t.Failed() {
		out.WriteString("\nEvents:")
		for _, e := range b.events(t, began) {
			fmt.Fprintf(&out, "\n%s  %s %s %s: %s", e.LastTimestamp.UTC().Format(time.TimeOnly), e.InvolvedObject.Name, e.Type, e.Reason, e.Message)
		}
	}
	t.Log(&out)
}
