package plugin

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/plugin/cluster"
)

// edit is a command that sets one field of the spec, and waits for the operator to carry that out.
type edit struct {
	verb, past  string
	short, long string
	needs       []need

	field string
	// value is the field's JSON. A null leaves the spec as it was before the field was ever set.
	value func() string
	// undone reports whether someone else has since made the change impossible.
	undone func(api.ValkeySpec) bool
	// done judges a status that is up to date.
	done func(*api.Valkey) bool
	// despite is true for a stall that does not hold this change up.
	despite func(reason string) bool
	// replacesPods adds a count of them to the progress.
	replacesPods bool
}

func always(value string) func() string { return func() string { return value } }

var restart = edit{
	verb: "restart", past: "restarted", short: "Replace every pod, with no acknowledged write lost",
	long: `Replace every pod: replicas first, and each primary after it has handed over. This sets spec.restartedAt.

A shard that has storage and no replica is down while its pod restarts.`,
	needs: []need{notPaused, notStopped},
	// Nanoseconds, since only a new value rolls the pods.
	field: "restartedAt", value: func() string { return `"` + time.Now().UTC().Format(time.RFC3339Nano) + `"` },
	undone: func(s api.ValkeySpec) bool { return s.Paused || s.Stopped },
	done:   isReady, replacesPods: true,
}

var stop = edit{
	verb: "stop", past: "stopped; its volumes are kept", short: "Save the data and remove every pod, keeping the volumes",
	long:  "Save the data and remove every pod. Volumes, Services and passwords stay. This sets spec.stopped, and needs storage.",
	needs: []need{hasStorage, notPaused},
	field: "stopped", value: always("true"),
	undone:  func(s api.ValkeySpec) bool { return s.Paused || !s.Stopped },
	done:    isStopped,
	despite: func(reason string) bool { return reason != api.ReasonInvalidSpec && reason != api.ReasonRefused },
}

var start = edit{
	verb: "start", past: "started", short: "Start a stopped instance",
	long:  "Start a stopped instance from its volumes, with the same keys and users. This clears spec.stopped.",
	needs: []need{notPaused},
	field: "stopped", value: always("null"),
	undone: func(s api.ValkeySpec) bool { return s.Paused || s.Stopped },
	done:   isReady,
}

var pause = edit{
	verb: "pause", past: "paused; the operator changes and repairs nothing until it is resumed", short: "Make the operator leave an instance alone",
	long: `Make the operator report on an instance but change nothing. This sets spec.paused.

The servers keep serving. A paused replica instance does not fail over, and the Service of a failover instance does not
follow a new primary.`,
	field: "paused", value: always("true"),
	undone: func(s api.ValkeySpec) bool { return !s.Paused },
	done:   isObserved,
}

var resume = edit{
	verb: "resume", past: "resumed", short: "Give a paused instance back to the operator",
	long:  "Let the operator work on a paused instance again, starting with any edits made meanwhile. This clears spec.paused.",
	field: "paused", value: always("null"),
	undone: func(s api.ValkeySpec) bool { return s.Paused },
	done:   func(v *api.Valkey) bool { return isReady(v) || isStopped(v) },
}

func isStopped(valkey *api.Valkey) bool {
	return valkey.Spec.Stopped && valkey.Status.Phase == api.PhaseStopped
}

func (a *app) edit(e edit) *cobra.Command {
	var o waitOptions
	cmd := &cobra.Command{
		Use: e.verb + " NAME", Short: e.short, Long: e.long,
		Example: fmt.Sprintf("  kubectl valkey %s cache\n  kubectl valkey %[1]s cache --wait=false", e.verb),
		Args:    atMost(1), ValidArgsFunction: a.completeInstance,
		RunE: func(cmd *cobra.Command, args []string) error {
			t, err := a.open(cmd, args)
			if err != nil {
				return err
			}
			requested, err := e.request(cmd.Context(), t)
			if err != nil {
				return err
			}
			return a.await(cmd.Context(), o, requested)
		},
	}
	o.addTo(cmd, 30*time.Minute)
	return cmd
}

func (e edit) request(ctx context.Context, t target) (job, error) {
	if err := t.check(slices.Concat([]need{notDeleted}, e.needs)...); err != nil {
		return job{}, err
	}
	var oldPods []corev1.Pod
	if e.replacesPods {
		oldPods, _ = t.Pods(ctx, t.valkey) // Without the right to list them, the progress has no count.
		oldPods = slices.DeleteFunc(oldPods, func(pod corev1.Pod) bool { return pod.Labels[api.LabelInstance] != t.valkey.Name })
	}
	name, valkeys := t.valkey.Name, t.Valkeeper.Valkeys(t.Namespace)
	change := patch{Metadata: patchMetadata{UID: t.valkey.UID}, Spec: map[string]json.RawMessage{e.field: json.RawMessage(e.value())}}
	patched, err := valkeys.Patch(ctx, name, types.MergePatchType, change.encode(), metav1.PatchOptions{FieldManager: fieldManager})
	if err != nil {
		return job{}, err
	}
	requested := job{
		asked: fmt.Sprintf("asked %s to %s", name, e.verb), finished: always(name + " " + e.past),
		afterwards: always("The request stands. Follow it with: " + t.suggest("status --watch")),
		kind:       valkeys, name: name,
		poll: func(ctx context.Context) (pollResult, error) { return e.poll(ctx, t, oldPods) },
	}
	if patched.Generation == t.valkey.Generation {
		requested.asked = fmt.Sprintf("the spec of %s needs no change", name)
	}
	return requested, nil
}

func (e edit) poll(ctx context.Context, t target, oldPods []corev1.Pod) (pollResult, error) {
	valkey, err := t.reread(ctx)
	switch {
	case err != nil:
		return pollResult{}, err
	case valkey.DeletionTimestamp != nil:
		return pollResult{}, &goneError{valkey.Name}
	case e.undone(valkey.Spec):
		return pollResult{}, fmt.Errorf("someone else has changed spec.paused or spec.stopped of %s meanwhile; see: %s", valkey.Name, t.suggest("status"))
	case !isObserved(valkey):
		return pollResult{unseen: true}, nil
	case e.done(valkey):
		return pollResult{done: true}, nil
	}
	// Nothing is done for an instance that is Pending, so there any stall holds the change up.
	if stall := t.stalled(valkey); stall != nil && (e.despite == nil || !e.despite(stall.Reason) || valkey.Status.Phase == api.PhasePending) {
		return pollResult{}, fmt.Errorf("%w\nThe request to %s stands", stall, e.verb)
	}
	return pollResult{progress: replaced(ctx, t.Cluster, valkey, oldPods) + describe(valkey)}, nil
}

// replaced counts the old pods whose successors are ready.
func replaced(ctx context.Context, c *cluster.Cluster, valkey *api.Valkey, old []corev1.Pod) string {
	if len(old) == 0 {
		return ""
	}
	pods, err := c.Pods(ctx, valkey)
	if err != nil {
		return ""
	}
	count := 0
	for _, before := range old {
		if slices.ContainsFunc(pods, func(now corev1.Pod) bool {
			return now.Name == before.Name && now.UID != before.UID && cluster.IsReady(now)
		}) {
			count++
		}
	}
	return fmt.Sprintf("[%d/%d] ", count, len(old))
}
