package plugin

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"valkeeper.dev/valkeeper/pkg/plugin/cluster"
)

// completionLimit keeps a cluster that does not answer from freezing the shell.
const completionLimit = 3 * time.Second

func completeFlag(cmd *cobra.Command, flag string, complete cobra.CompletionFunc) {
	if err := cmd.RegisterFlagCompletionFunc(flag, complete); err != nil {
		panic(err) // The flag is misspelt, which any run of the program shows.
	}
}

func matching(candidates []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	return slices.DeleteFunc(candidates, func(candidate string) bool { return !strings.HasPrefix(candidate, typed) }), cobra.ShellCompDirectiveNoFileComp
}

// lookUp offers nothing if the cluster cannot be asked: a shell has no place for the error.
func (a *app) lookUp(cmd *cobra.Command, typed string, list func(context.Context, *cluster.Cluster) ([]string, error)) ([]cobra.Completion, cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(cmd.Context(), completionLimit)
	defer cancel()
	var candidates []string
	if c, err := a.connect(); err == nil {
		candidates, _ = list(ctx, c)
	}
	return matching(candidates, typed)
}

func (a *app) completeInstance(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return matching(nil, typed)
	}
	return a.lookUp(cmd, typed, func(ctx context.Context, c *cluster.Cluster) ([]string, error) { return c.InstanceNames(ctx) })
}

func (a *app) completePromotion(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	if len(args) == 1 {
		return a.completePods(replicasAmong)(cmd, args, typed)
	}
	return a.completeInstance(cmd, args, typed)
}

func (a *app) completePods(choose func([]corev1.Pod) []corev1.Pod) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
		if len(args) == 0 {
			return matching(nil, typed)
		}
		return a.lookUp(cmd, typed, func(ctx context.Context, c *cluster.Cluster) ([]string, error) {
			valkey, err := c.Instance(ctx, instanceName(args[0]))
			if err != nil {
				return nil, err
			}
			pods, err := c.Pods(ctx, valkey)
			return cluster.Names(choose(pods)), err
		})
	}
}

func (a *app) completeUsers(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	if len(args) == 0 {
		return matching(nil, typed)
	}
	return a.lookUp(cmd, typed, func(ctx context.Context, c *cluster.Cluster) ([]string, error) {
		users, err := c.Users(ctx, instanceName(args[0]))
		return usernames(users), err
	})
}

func (a *app) completeNamespaces(cmd *cobra.Command, _ []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	return a.lookUp(cmd, typed, func(ctx context.Context, c *cluster.Cluster) ([]string, error) {
		list, err := c.Kube.CoreV1().Namespaces().List(ctx, metav1.ListOptions{})
		if err != nil {
			return nil, err
		}
		var all []string
		for _, namespace := range list.Items {
			all = append(all, namespace.Name)
		}
		return all, nil
	})
}

func (a *app) completeContexts(_ *cobra.Command, _ []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	config, _ := a.config.ToRawKubeConfigLoader().RawConfig() // A broken kubeconfig has no contexts to offer.
	return matching(slices.Sorted(maps.Keys(config.Contexts)), typed)
}
