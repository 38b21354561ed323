package plugin

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// misuse is an error in how a command was called.
func misuse(cmd *cobra.Command, format string, args ...any) error {
	return fmt.Errorf("%w\nUsage: %s\nSee %s --help", fmt.Errorf(format, args...), cmd.UseLine(), cmd.CommandPath())
}

func atMost(most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) > most {
			return misuse(cmd, "%q is one argument too many", args[most])
		}
		return nil
	}
}

var noArguments = atMost(0)

// bareName accepts a name as `kubectl get -o name` prints it, too.
func bareName(arg string, kinds ...string) string {
	if kind, name, qualified := strings.Cut(arg, "/"); qualified && slices.Contains(kinds, strings.TrimSuffix(kind, "."+api.GroupName)) {
		return name
	}
	return arg
}

func instanceName(arg string) string { return bareName(arg, "vk", "valkey", "valkeys") }

func podName(arg string) string { return bareName(arg, "po", "pod", "pods") }
