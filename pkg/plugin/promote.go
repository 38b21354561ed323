package plugin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/plugin/cluster"
)

// answerDelay is how long the status, or the Event of a refusal, may lag behind the removal of the annotation.
const answerDelay = 5 * time.Second

func (a *app) promote() *cobra.Command {
	var o waitOptions
	cmd := &cobra.Command{
		Use:   "promote NAME [POD]",
		Short: "Hand the primary role to a replica, with no acknowledged write lost",
		Long: `Hand the primary role of a shard to one of its replicas, with no acknowledged write lost.

POD may be left out if the instance has one replica. The operator refuses a replica that is not in sync, or whose node
is cordoned.`,
		Example: "  kubectl valkey promote cache cache-0-1",
		Args:    atMost(2), ValidArgsFunction: a.completePromotion,
		RunE: func(cmd *cobra.Command, args []string) error {
			t, err := a.open(cmd, args)
			if err != nil {
				return err
			}
			if err := t.check(notDeleted, notPaused, notStopped, hasFormed); err != nil {
				return err
			}
			pods, err := t.Pods(cmd.Context(), t.valkey)
			if err != nil {
				return err
			}
			pod, err := successor(t.valkey.Name, pods, args[1:])
			if err != nil {
				return err
			}
			requested, err := requestPromotion(cmd.Context(), t, pod)
			if err != nil {
				return err
			}
			return a.await(cmd.Context(), o, requested)
		},
	}
	o.addTo(cmd, 2*time.Minute)
	return cmd
}

func replicasAmong(pods []corev1.Pod) []corev1.Pod {
	return slices.DeleteFunc(slices.Clone(pods), func(pod corev1.Pod) bool { return !cluster.IsServer(pod) || cluster.IsPrimary(pod) })
}

func successor(instance string, pods []corev1.Pod, named []string) (corev1.Pod, error) {
	replicas := replicasAmong(pods)
	choices := "its replicas are " + cluster.Enumerate(cluster.Names(replicas))
	if len(replicas) == 0 {
		choices = "it has no replica; spec.replicasPerShard adds them"
	}
	if len(named) == 0 && len(replicas) == 1 {
		return replicas[0], nil
	}
	if len(named) == 0 {
		return corev1.Pod{}, fmt.Errorf("name the pod of %s to promote: %s", instance, choices)
	}
	name := podName(named[0])
	switch i := slices.Index(cluster.Names(pods), name); {
	case i < 0:
		return corev1.Pod{}, fmt.Errorf("%s has no pod %q: %s", instance, name, choices)
	case cluster.IsSentinel(pods[i]):
		return corev1.Pod{}, fmt.Errorf("%s is a Sentinel of %s and holds no data: %s", name, instance, choices)
	default:
		return pods[i], nil
	}
}

// promotion follows the promote annotation, which the operator removes whether it agrees or refuses.
type promotion struct {
	target
	pod corev1.Pod
	// earlier has the versions of the Events from before the request.
	earlier  map[string]bool
	answered time.Time
}

// requestPromotion annotates even a pod that is labelled as the primary: labels can be old, and the operator knows.
func requestPromotion(ctx context.Context, t target, pod corev1.Pod) (job, error) {
	p := &promotion{target: t, pod: pod, earlier: map[string]bool{}}
	for _, event := range p.refusals(ctx) {
		p.earlier[event.ResourceVersion] = true
	}
	pods := t.Kube.CoreV1().Pods(t.Namespace)
	change := patch{Metadata: patchMetadata{UID: pod.UID, Annotations: map[string]string{api.AnnotationPromote: "true"}}}
	if _, err := pods.Patch(ctx, pod.Name, types.MergePatchType, change.encode(), metav1.PatchOptions{FieldManager: fieldManager}); err != nil {
		return job{}, err
	}
	role := "the primary of " + t.valkey.Name
	if t.valkey.Spec.Arch == api.ArchCluster {
		role = "the primary of shard " + pod.Labels[api.LabelShard] + " of " + t.valkey.Name
	}
	return job{
		asked: "asked for " + pod.Name + " to be " + role, finished: always(pod.Name + " is " + role),
		afterwards: always(fmt.Sprintf("The request stands. Withdraw it with: kubectl annotate pod %s %s- %s", pod.Name, api.AnnotationPromote, t.Flags)),
		kind:       t.Valkeeper.Valkeys(t.Namespace), name: t.valkey.Name, poll: p.poll,
	}, nil
}

func (p *promotion) poll(ctx context.Context) (pollResult, error) {
	pod, err := p.Kube.CoreV1().Pods(p.Namespace).Get(ctx, p.pod.Name, metav1.GetOptions{})
	replaced := err == nil && pod.UID != p.pod.UID
	if replaced || apierrors.IsNotFound(err) {
		return pollResult{}, fmt.Errorf("%w, and the request with it; ask again when the pod is back", &goneError{p.pod.Name})
	}
	if err != nil {
		return pollResult{}, err
	}
	valkey, err := p.reread(ctx)
	if err != nil {
		return pollResult{}, err
	}
	if _, asking := pod.Annotations[api.AnnotationPromote]; asking {
		if valkey.ResourceVersion == p.valkey.ResourceVersion {
			return pollResult{unseen: true}, nil
		}
		return pollResult{progress: describe(valkey)}, nil
	}

	i := slices.IndexFunc(valkey.Status.Members, func(m api.MemberStatus) bool { return m.Pod == pod.Name && m.Role == api.RolePrimary })
	if i < 0 {
		return pollResult{}, p.refusal(ctx)
	}
	// An instance that was Ready is so again once the old primary follows, and only then can it take the role back.
	settled := isReady(valkey) || !isReady(p.valkey) || p.stalled(valkey) != nil
	return pollResult{done: valkey.Status.Members[i].Ready && settled, progress: describe(valkey)}, nil
}

// refusal returns nil while it is too early to say.
func (p *promotion) refusal(ctx context.Context) error {
	advice := "\nSee how the members are doing with: " + p.suggest("status")
	for _, event := range p.refusals(ctx) {
		if !p.earlier[event.ResourceVersion] {
			return errors.New("the operator is " + event.Message + advice)
		}
	}
	if p.answered.IsZero() {
		p.answered = time.Now()
	}
	if time.Since(p.answered) < answerDelay {
		return nil
	}
	return errors.New("the request is gone and " + p.pod.Name + " is not the primary: it must be in sync, on a node that is not cordoned" + advice)
}

// refusals returns none if Events cannot be read, or an older operator does not annotate them. That costs only the reason.
func (p *promotion) refusals(ctx context.Context) []corev1.Event {
	selector := fields.Set{"involvedObject.uid": string(p.valkey.UID), "reason": api.ReasonRefused}.String()
	list, err := p.Kube.CoreV1().Events(p.Namespace).List(ctx, metav1.ListOptions{FieldSelector: selector})
	if err != nil {
		return nil
	}
	return slices.DeleteFunc(list.Items, func(event corev1.Event) bool {
		return event.Annotations[api.AnnotationRefusedPromotion] != p.pod.Name
	})
}
