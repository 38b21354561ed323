package framework

import (
	"errors"
	"fmt"
	"regexp"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"valkeeper.dev/valkeeper/e2e/internal/wire"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// The spec fragments that end following.
const (
	CutoverSafe  = "source: {cutover: Safe}"
	CutoverForce = "source: {cutover: Force}"
)

// Deployments is the kind of the follower.
var Deployments = NewKind("Deployment", "apps", "v1", "deployments")

// IsInSourceState checks status.source.state.
func IsInSourceState(status v1alpha1.ValkeyStatus, state v1alpha1.SourceState) error {
	if status.Source == nil {
		return fmt.Errorf("there is no status.source (%s)", status.Message)
	} else if err := Equal("the source's state", status.Source.State, state); err != nil {
		return fmt.Errorf("%w (%s; %s)", err, status.Source.Message, status.Message)
	}
	return nil
}

// AwaitSource waits until status.source has that state for the current spec.
func (in *Instance) AwaitSource(t testing.TB, state v1alpha1.SourceState) v1alpha1.SourceStatus {
	t.Helper()
	return *in.AwaitStatus(t, "to be "+string(state), func(status v1alpha1.ValkeyStatus) error { return IsInSourceState(status, state) }).Source
}

// CutOver asks for a safe cutover, and waits for it.
func (in *Instance) CutOver(t testing.TB) v1alpha1.SourceStatus {
	t.Helper()
	in.Edit(t, CutoverSafe)
	return in.AwaitSource(t, v1alpha1.SourceCutOver)
}

// Confirm answers the question in the status whose token begins with that word.
func (in *Instance) Confirm(t testing.TB, word string) {
	t.Helper()
	token := regexp.MustCompile(regexp.QuoteMeta(v1alpha1.AnnotationConfirm) + "=(" + word + `-\w+)`)
	var found []string
	in.AwaitStatus(t, "to ask a question", func(status v1alpha1.ValkeyStatus) error {
		text := status.Message
		if status.Source != nil {
			text += " " + status.Source.Message
		}
		found = token.FindStringSubmatch(text)
		return Matches("the message", text, token.String())
	})
	in.NS.Annotate(t, Valkeys, in.Name, v1alpha1.AnnotationConfirm, found[1])
}

// Follower returns the one pod that follows the instance's source.
func (in *Instance) Follower(t testing.TB) (pod corev1.Pod) {
	t.Helper()
	selector := v1alpha1.LabelInstance + "=" + in.Name + "," + v1alpha1.LabelComponent + "=" + v1alpha1.ComponentFollower
	Eventually(t, "the follower of "+in.Name+" to run", func() error {
		pods := Must(in.NS.site.kube().CoreV1().Pods(in.NS.Name).List(t.Context(), metav1.ListOptions{LabelSelector: selector}))(t).Items
		if len(pods) != 1 || pods[0].DeletionTimestamp != nil {
			return errors.New("there is not just one")
		}
		pod = pods[0]
		return PodReady(&pod)
	})
	return pod
}

// ReplaceFollower kills the follower, with all that it has on its disk, and waits for the next.
func (in *Instance) ReplaceFollower(t testing.TB) {
	t.Helper()
	Require(t, in.NS.site.kube().CoreV1().Pods(in.NS.Name).Delete(t.Context(), in.Follower(t).Name, ByForce))
	in.Follower(t)
}

// Says runs a command as an application would, and matches the reply or the error.
func (in *Instance) Says(t testing.TB, command, pattern string) error {
	t.Helper()
	return in.NS.Client(t).Answers(in.Service(t, in.DefaultLogin(t)), command, pattern)
}

// Write runs a command as an application would.
func (f *Foreign) Write(t testing.TB, args ...string) []string {
	t.Helper()
	return Must(f.NS.Client(t).Do(f.Target(), args...))(t)
}

// AwaitIn waits until a write that is made now has reached an instance.
func (f *Foreign) AwaitIn(t testing.TB, in *Instance) {
	t.Helper()
	var count string
	Eventually(t, f.Name+" to take a write", func() error {
		reply, err := f.NS.Client(t).Do(f.Target(), "INCR", "marker")
		if err == nil {
			count = reply[0]
		}
		return err
	})
	Eventually(t, "the write to reach "+in.Name, func() error { return in.Says(t, "GET marker", "^"+count+"$") })
}

// FullCopies counts how often the namespace's instances have shut clients out for one.
func (ns *Namespace) FullCopies(t testing.TB) (count int32) {
	t.Helper()
	events := Must(ns.site.kube().CoreV1().Events(ns.Name).List(t.Context(), metav1.ListOptions{FieldSelector: "reason=" + v1alpha1.EventCopyingSource}))(t)
	for _, event := range events.Items {
		count += event.Count
	}
	return count
}

// Empty deletes what WriteSample has written, without the commands that Bitnami's chart removes.
func (f *Foreign) Empty(t testing.TB) {
	t.Helper()
	for _, pod := range f.Primaries(t) {
		for _, key := range Must(f.Ask(t, pod, "KEYS", "*"))(t) {
			Must(f.Ask(t, pod, "DEL", key))(t)
		}
		if f.Shape != RedisCluster {
			Must(f.Ask(t, pod, "EVAL", "redis.call('SELECT', 3) return redis.call('DEL', 'elsewhere')", "0"))(t)
		}
		if f.Version != Redis62 {
			Must(f.Ask(t, pod, "FUNCTION", "FLUSH"))(t)
		}
	}
}

// CopyDigest is Digest without the library in which a standby keeps its place in the source's writes.
func (in *Instance) CopyDigest(t testing.TB, like wire.Digest) wire.Digest {
	t.Helper()
	request := wire.DigestRequest{Target: in.Service(t, in.DefaultLogin(t)), NoStreamCounters: like.LacksStreamCounters(), NoBookmark: true}
	return Must(Call[wire.Digest](in.NS.Client(t), wire.PathDigest, request))(t)
}

// ExpectCopy waits until the instance follows, and then compares its data once.
func (in *Instance) ExpectCopy(t testing.TB, want wire.Digest) {
	t.Helper()
	in.AwaitSource(t, v1alpha1.SourceFollowing)
	Require(t, SameDigest(in.CopyDigest(t, want), want))
}
