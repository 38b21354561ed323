package plugin

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/plugin/cluster"
)

// target is the instance that a command is about, as it was when the command began.
type target struct {
	*cluster.Cluster
	valkey *api.Valkey
}

// open finds the instance that the first argument names.
func (a *app) open(cmd *cobra.Command, args []string) (target, error) {
	c, err := a.connect()
	if err != nil {
		return target{}, err
	}
	if len(args) == 0 || instanceName(args[0]) == "" {
		return target{}, misuse(cmd, "name an instance: %s", c.Choices(cmd.Context()))
	}
	name := instanceName(args[0])
	if strings.Contains(name, "/") {
		return target{}, misuse(cmd, "%q is not an instance's name: give the name alone, and the namespace with -n", args[0])
	}
	valkey, err := c.Instance(cmd.Context(), name)
	return target{c, valkey}, err
}

// suggest spells another of the plugin's commands for the same instance.
func (t target) suggest(verb string) string {
	return "kubectl valkey " + verb + " " + t.valkey.Name + " " + t.Flags
}

// need is a precondition of a command.
type need func(target) error

func (t target) check(needs ...need) error {
	for _, need := range needs {
		if err := need(t); err != nil {
			return err
		}
	}
	return nil
}

func notDeleted(t target) error {
	if t.valkey.DeletionTimestamp != nil {
		return fmt.Errorf("%s is being deleted; see what that waits for with: %s", t.valkey.Name, t.suggest("status"))
	}
	return nil
}

func notPaused(t target) error {
	if t.valkey.Spec.Paused {
		return fmt.Errorf("%s is paused, so the operator would do nothing; first run: %s", t.valkey.Name, t.suggest("resume"))
	}
	return nil
}

func notStopped(t target) error {
	if t.valkey.Spec.Stopped {
		return fmt.Errorf("%s is stopped; first run: %s", t.valkey.Name, t.suggest("start"))
	}
	return nil
}

func hasFormed(t target) error {
	if phase := t.valkey.Status.Phase; phase == api.PhasePending || phase == api.PhaseInitializing {
		return fmt.Errorf("%s is still %s; wait until it is Ready, with: %s", t.valkey.Name, phase, t.suggest("status --watch"))
	}
	return nil
}

func hasStorage(t target) error {
	if t.valkey.Spec.Storage == nil {
		return fmt.Errorf("%s has no storage, so stopping it would lose its data; if you mean that, run: kubectl delete vk %[1]s %s", t.valkey.Name, t.Flags)
	}
	return nil
}

// reread returns the instance as it is now, and fails if it is no longer the same one.
func (t target) reread(ctx context.Context) (*api.Valkey, error) {
	valkey, err := t.Valkeeper.Valkeys(t.Namespace).Get(ctx, t.valkey.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || err == nil && valkey.UID != t.valkey.UID {
		return nil, &goneError{t.valkey.Name}
	}
	return valkey, err
}

// goneError is for an object that was deleted while a command followed it.
type goneError struct{ name string }

func (e *goneError) Error() string { return e.name + " has been deleted" }
