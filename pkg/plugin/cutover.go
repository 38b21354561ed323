package plugin

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/plugin/view"
)

func (a *app) cutover() *cobra.Command {
	var o waitOptions
	var force bool
	cmd := &cobra.Command{
		Use:   "cutover NAME",
		Short: "Stop following spec.source for good, and let clients write",
		Long: `Stop following spec.source for good, and let clients write. This sets spec.source.cutover.

The source's writes are held if its account may do that, and otherwise you have to stop its writers. The instance opens
only once every write has arrived. The last line says what to do about the old servers.

--force is for a source that is gone. It gives up the writes that have not arrived, and cannot be undone.`,
		Example: "  kubectl valkey cutover cache\n  kubectl valkey cutover cache --force",
		Args:    atMost(1), ValidArgsFunction: a.completeInstance,
		RunE: func(cmd *cobra.Command, args []string) error {
			t, err := a.open(cmd, args)
			if err != nil {
				return err
			}
			c := &cutover{target: t, way: api.CutoverSafe, latest: t.valkey}
			if force {
				c.way = api.CutoverForce
			}
			if isIn(t.valkey, api.SourceCutOver) {
				fmt.Fprintln(a.Out, c.result("has already cut over"))
				return nil
			}
			requested, err := c.request(cmd.Context())
			if err != nil {
				return err
			}
			return a.await(cmd.Context(), o, requested)
		},
	}
	cmd.Flags().BoolVar(&force, "force", false, "Do without the source, and give up the writes that have not arrived")
	o.addTo(cmd, 10*time.Minute)
	return cmd
}

// isIn goes only by a status of the present spec, which may name another source than the last.
func isIn(valkey *api.Valkey, state api.SourceState) bool {
	return isObserved(valkey) && valkey.Status.Source != nil && valkey.Status.Source.State == state
}

func hasSource(t target) error {
	source := t.valkey.Spec.Source
	// A superseded instance may still have the source that it once cut over from.
	if isIn(t.valkey, api.SourceSuperseded) && (source == nil || source.Cutover != "") {
		return fmt.Errorf("another instance has cut over from %s; to switch back, first make it follow that one, with a spec.source that has no cutover", t.valkey.Name)
	}
	if source == nil {
		return fmt.Errorf("%s has no spec.source, so there is nothing to cut over from; name the instance that follows", t.valkey.Name)
	}
	return nil
}

// cutover follows spec.source.cutover.
type cutover struct {
	target
	way    api.Cutover
	latest *api.Valkey
}

func (c *cutover) request(ctx context.Context) (job, error) {
	if err := c.check(notDeleted, hasSource, notPaused, notStopped); err != nil {
		return job{}, err
	}
	name, valkeys := c.valkey.Name, c.Valkeeper.Valkeys(c.Namespace)
	change := patch{
		Metadata: patchMetadata{UID: c.valkey.UID},
		Spec:     map[string]json.RawMessage{"source": fmt.Appendf(nil, `{"cutover":%q}`, c.way)},
	}
	if _, err := valkeys.Patch(ctx, name, types.MergePatchType, change.encode(), metav1.PatchOptions{FieldManager: fieldManager}); err != nil {
		return job{}, err
	}
	return job{
		asked:    fmt.Sprintf("asked %s to cut over (%s)", name, c.way),
		finished: func() string { return c.result("has cut over, and takes writes") }, afterwards: c.unfinished,
		kind: valkeys, name: name, poll: c.poll,
	}, nil
}

// stallsThatBlockForce leaves out trouble with the source, which is what a forced cutover is for.
var stallsThatBlockForce = []string{api.ReasonInvalidSpec, api.ReasonInstanceHasData, api.ReasonCutoverBlocked}

func (c *cutover) poll(ctx context.Context) (pollResult, error) {
	valkey, err := c.reread(ctx)
	if err != nil {
		return pollResult{}, err
	}
	c.latest = valkey
	switch source := valkey.Spec.Source; {
	case valkey.DeletionTimestamp != nil:
		return pollResult{}, &goneError{valkey.Name}
	case !isObserved(valkey):
		return pollResult{unseen: true}, nil
	case isIn(valkey, api.SourceCutOver):
		return pollResult{done: true}, nil
	case source == nil || source.Cutover == "":
		return pollResult{}, fmt.Errorf("someone else has withdrawn the cutover of %s meanwhile; see: %s", valkey.Name, c.suggest("status"))
	case valkey.Spec.Paused || valkey.Spec.Stopped:
		return pollResult{}, fmt.Errorf("someone else has paused or stopped %s meanwhile\n%s", valkey.Name, c.unfinished())
	default:
		c.way = source.Cutover // Someone else may have forced it.
	}

	progress := describe(valkey)
	if source := valkey.Status.Source; source != nil {
		if progress = view.SourceProgress(*source); source.Message != "" {
			progress += "; " + source.Message
		}
	}
	if stall := c.stalled(valkey); stall != nil {
		if c.way == api.CutoverSafe || slices.Contains(stallsThatBlockForce, stall.Reason) {
			return pollResult{}, fmt.Errorf("%w\n%s", stall, c.unfinished())
		}
		progress += "; Stalled (" + stall.Reason + "): " + stall.Cause
	}
	return pollResult{progress: progress}, nil
}

// result ends with the operator's advice about the old servers.
func (c *cutover) result(verdict string) string {
	text, source := c.valkey.Name+" "+verdict, c.latest.Status.Source
	if source.LagBytes > 0 || source.LagSeconds > 0 {
		text += "; " + view.GivenUp(*source)
	}
	if source.Message != "" {
		text += "\n" + view.Printable(source.Message)
	}
	return text
}

// unfinished says which side clients should use, since the operator goes on after the plugin has stopped waiting.
func (c *cutover) unfinished() string {
	text := c.valkey.Name + " had not cut over when last seen, and took no writes."
	if c.way == api.CutoverSafe {
		text += " Until it has, the source is the one to write to."
	}
	text += "\nThe request stands, so the cutover can still happen at any moment. Follow it with: " + c.suggest("status --watch")
	text += fmt.Sprintf("\nWithdraw it with: kubectl patch vk %s %s --type merge -p '%s'", c.valkey.Name, c.Flags, `{"spec":{"source":{"cutover":null}}}`)
	if source := c.latest.Status.Source; c.way == api.CutoverSafe && source != nil && source.State == api.SourceDisconnected {
		text += "\nIf the source is gone for good, give up the writes that have not arrived with: " + c.suggest("cutover --force")
	}
	return text
}
