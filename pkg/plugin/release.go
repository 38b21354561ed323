package plugin

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/util/retry"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/plugin/cluster"
)

// heldKinds are in the order in which the operator itself lets go, so that a release cut short leaves nothing held
// by something that is gone.
var heldKinds = []schema.GroupVersionResource{
	corev1.SchemeGroupVersion.WithResource("secrets"),
	api.SchemeGroupVersion.WithResource("valkeyusers"),
	api.SchemeGroupVersion.WithResource("valkeybackups"),
	api.SchemeGroupVersion.WithResource("valkeys"),
	api.SchemeGroupVersion.WithResource("valkeysentinels"),
}

type releaseOptions struct{ everywhere, force, dryRun bool }

func (a *app) release() *cobra.Command {
	var o releaseOptions
	cmd := &cobra.Command{
		Use:   "release",
		Short: "Remove Valkeeper's finalizer, which nothing else will once the operator is gone",
		Long: `Remove the finalizer ` + api.Finalizer + ` from Secrets, ValkeyUsers, ValkeyBackups, Valkeys and ValkeySentinels.

It deletes nothing and leaves other finalizers alone, but whatever was already being deleted then goes. It refuses while
an operator runs, since that one finishes deletions in the right order and would put the finalizer back.`,
		Example: `  kubectl valkey release -A --dry-run
  kubectl valkey release -A`,
		ValidArgsFunction: cobra.NoFileCompletions,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				return misuse(cmd, "release takes no name: it works on a whole namespace (-n), or on all (-A)")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			c, err := a.connect()
			if err != nil {
				return err
			}
			return a.runRelease(cmd.Context(), c, o)
		},
	}
	cmd.Flags().BoolVarP(&o.everywhere, "all-namespaces", "A", false, "Release in every namespace")
	cmd.Flags().BoolVar(&o.force, "force", false, "Go on although an operator runs, or although that cannot be checked")
	cmd.Flags().BoolVar(&o.dryRun, "dry-run", false, "Only list what would be released")
	return cmd
}

func (a *app) runRelease(ctx context.Context, c *cluster.Cluster, o releaseOptions) error {
	namespace, place := c.Namespace, "namespace "+c.Namespace+"; -A looks in all"
	if o.everywhere {
		namespace, place = metav1.NamespaceAll, "any namespace"
	}
	if !o.force {
		if err := operatorIsGone(ctx, c, namespace); err != nil && o.dryRun {
			fmt.Fprintln(a.ErrOut, "warning: a real run would refuse:", err)
		} else if err != nil {
			return err
		}
	}
	var errs []error
	found := false
	for _, kind := range heldKinds {
		objects := c.Metadata.Resource(kind)
		held, err := listHeld(ctx, objects.Namespace(namespace))
		errs, found = append(errs, err), found || len(held) > 0
		for _, object := range held {
			outcome := "would be released"
			if !o.dryRun {
				if err := removeFinalizer(ctx, objects.Namespace(object.Namespace), object.Name); err != nil {
					errs = append(errs, err)
					continue
				}
				outcome = "released"
			}
			if object.DeletionTimestamp != nil {
				outcome += " to its pending deletion"
			}
			fmt.Fprintf(a.Out, "%s/%s in %s %s\n", kind.Resource, object.Name, object.Namespace, outcome)
		}
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("not everything was released; run it again once this is put right:\n%w", err)
	}
	if !found {
		fmt.Fprintln(a.Out, "nothing has the finalizer in", place)
	}
	return nil
}

func operatorIsGone(ctx context.Context, c *cluster.Cluster, namespace string) error {
	signs, err := c.SignsOfOperator(ctx, namespace)
	if err != nil {
		return fmt.Errorf("cannot tell whether an operator still runs: %w\nIf you know that none does, pass --force", err)
	}
	if len(signs) > 0 {
		return fmt.Errorf("an operator still runs (%s)\nLet it finish the deletions, or remove its Deployment and wait for its pods to go, or pass --force",
			cluster.Enumerate(signs))
	}
	return nil
}

// listHeld reads metadata only, a page at a time: a cluster can have very many Secrets.
func listHeld(ctx context.Context, objects metadata.ResourceInterface) ([]metav1.PartialObjectMetadata, error) {
	var held []metav1.PartialObjectMetadata
	for options := (metav1.ListOptions{Limit: 500}); ; {
		page, err := objects.List(ctx, options)
		if apierrors.IsNotFound(err) {
			return nil, nil // The CRD is gone already.
		} else if err != nil {
			return held, err
		}
		for _, object := range page.Items {
			if slices.Contains(object.Finalizers, api.Finalizer) {
				held = append(held, object)
			}
		}
		if options.Continue = page.Continue; page.Continue == "" {
			return held, nil
		}
	}
}

// removeFinalizer has to write the whole list, so it checks that no one else has changed it meanwhile.
func removeFinalizer(ctx context.Context, objects metadata.ResourceInterface, name string) error {
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		object, err := objects.Get(ctx, name, metav1.GetOptions{})
		if err != nil || !slices.Contains(object.Finalizers, api.Finalizer) {
			return err
		}
		others := slices.DeleteFunc(object.Finalizers, func(finalizer string) bool { return finalizer == api.Finalizer })
		change := patch{Metadata: patchMetadata{ResourceVersion: object.ResourceVersion, Finalizers: others}}
		_, err = objects.Patch(ctx, name, types.MergePatchType, change.encode(), metav1.PatchOptions{FieldManager: fieldManager})
		return err
	})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
