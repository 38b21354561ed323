// Package plugin is the commands of kubectl valkey.
package plugin

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/client-go/rest"

	"valkeeper.dev/valkeeper/pkg/plugin/cluster"
	"valkeeper.dev/valkeeper/pkg/plugin/view"
	"valkeeper.dev/valkeeper/pkg/version"
)

// completerName is the program that kubectl runs to complete the plugin's arguments.
const completerName = "kubectl_complete-valkey"

// exitInterrupted is what a shell reports for a program that Ctrl-C ended.
const exitInterrupted = 130

// exitError ends the plugin with the code of a program that has already said what went wrong.
type exitError struct{ code int }

func (e *exitError) Error() string { return fmt.Sprintf("exit code %d", e.code) }

// Run runs the plugin with a program's arguments, and returns its exit code.
func Run(ctx context.Context, args []string, streams genericiooptions.IOStreams) int {
	root := (&app{IOStreams: streams, config: genericclioptions.NewConfigFlags(true)}).root()
	root.SetArgs(args[1:])
	if strings.TrimSuffix(filepath.Base(args[0]), ".exe") == completerName {
		root.SetArgs(append([]string{cobra.ShellCompRequestCmd}, args[1:]...))
	}
	err := root.ExecuteContext(ctx)
	if exit, told := errors.AsType[*exitError](err); told {
		return exit.code
	} else if err == nil {
		return 0
	}
	prefix, code := "error: ", 1
	if ctx.Err() != nil {
		prefix, code = "", exitInterrupted
	}
	if !errors.Is(err, context.Canceled) {
		for line := range strings.SplitSeq(strings.TrimSpace(prefix+err.Error()), "\n") {
			fmt.Fprintln(streams.ErrOut, view.Printable(line))
		}
	}
	return code
}

// app is what the commands share.
type app struct {
	genericiooptions.IOStreams
	config *genericclioptions.ConfigFlags
}

func (a *app) root() *cobra.Command {
	root := &cobra.Command{
		Use:         "kubectl-valkey",
		Annotations: map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl valkey"},
		Short:       "Look at and operate the Valkey instances that Valkeeper runs",
		Example: `  kubectl valkey status cache
  kubectl valkey cli cache -- GET greeting
  kubectl valkey restart cache -n shop`,
		Version: version.Version, SilenceUsage: true, SilenceErrors: true,
	}
	root.SetVersionTemplate("kubectl-valkey {{.Version}}\n")
	root.SetIn(a.In)
	root.SetOut(a.Out)
	root.SetErr(a.ErrOut)
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error { return misuse(cmd, "%w", err) })
	a.addConnectionFlags(root)

	for _, group := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{"Look:", []*cobra.Command{a.status(), a.cli(), a.report()}},
		{"Change:", []*cobra.Command{a.promote(), a.edit(restart), a.edit(stop), a.edit(start), a.edit(pause), a.edit(resume), a.backup()}},
		{"Move in:", []*cobra.Command{a.convertConfig(), a.cutover()}},
		{"After uninstalling:", []*cobra.Command{a.release()}},
	} {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title})
		for _, cmd := range group.commands {
			cmd.GroupID = group.title
			root.AddCommand(cmd)
		}
	}
	root.AddCommand(&cobra.Command{
		Use: "version", Short: "Print the plugin's version", Args: noArguments, ValidArgsFunction: cobra.NoFileCompletions,
		Run: func(*cobra.Command, []string) { fmt.Fprintln(a.Out, "kubectl-valkey", version.Version) },
	}, &cobra.Command{
		Use: "options", Short: "List the flags that choose a cluster and an identity", Args: noArguments, ValidArgsFunction: cobra.NoFileCompletions,
		Run: func(*cobra.Command, []string) {
			root.PersistentFlags().VisitAll(func(flag *pflag.Flag) { flag.Hidden = false })
			fmt.Fprint(a.Out, "Every command takes these flags, as kubectl does:\n\n", root.PersistentFlags().FlagUsages())
		},
	})
	return root
}

// addConnectionFlags adds kubectl's flags. Help shows only the common ones, so that a command's own stand out.
func (a *app) addConnectionFlags(root *cobra.Command) {
	a.config.AddFlags(root.PersistentFlags())
	root.PersistentFlags().VisitAll(func(flag *pflag.Flag) {
		flag.Hidden = flag.Name != "namespace" && flag.Name != "context" && flag.Name != "kubeconfig"
	})
	completeFlag(root, "namespace", a.completeNamespaces)
	completeFlag(root, "context", a.completeContexts)
}

func (a *app) connect() (*cluster.Cluster, error) {
	loader := a.config.ToRawKubeConfigLoader()
	// Without a kubeconfig, kubectl's loader falls back to a port of this machine, and the refusal explains nothing.
	if raw, err := loader.RawConfig(); err == nil && len(raw.Clusters) == 0 && *a.config.APIServer == "" {
		if _, err := rest.InClusterConfig(); err != nil {
			return nil, errors.New("no cluster is configured: set KUBECONFIG, or pass --kubeconfig")
		}
	}
	config, err := loader.ClientConfig()
	if err != nil {
		return nil, fmt.Errorf("%w\nCheck the kubeconfig and the flags; kubectl config get-contexts lists what there is", err)
	}
	namespace, _, err := loader.Namespace()
	if err != nil {
		return nil, err
	}
	config.UserAgent = "kubectl-valkey/" + version.Version
	config.WarningHandler = rest.NewWarningWriter(a.ErrOut, rest.WarningWriterOptions{Deduplicate: true})
	flags := "-n " + namespace
	for _, flag := range [][2]string{{"--context", *a.config.Context}, {"--kubeconfig", *a.config.KubeConfig}} {
		if value := flag[1]; strings.ContainsAny(value, " \t") {
			flags += " " + flag[0] + ` "` + value + `"`
		} else if value != "" {
			flags += " " + flag[0] + " " + value
		}
	}
	return cluster.Connect(config, namespace, flags)
}
