package plugin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"

	"valkeeper.dev/valkeeper/pkg/plugin/cluster"
	"valkeeper.dev/valkeeper/pkg/plugin/terminal"
	"valkeeper.dev/valkeeper/pkg/plugin/view"
)

const (
	formatJSON = "json"
	formatYAML = "yaml"
)

// frameRest keeps a busy instance from causing more than two execs a second.
const frameRest = 400 * time.Millisecond

type statusOptions struct {
	format      string
	watch, live bool
}

func (a *app) status() *cobra.Command {
	var o statusOptions
	cmd := &cobra.Command{
		Use:   "status NAME",
		Short: "Show an instance's members, users and backups, and what to do if it is unwell",
		Long: `Show an instance's phase, members, users and backups. If something is wrong, show the cause and the next step.

Lag, memory and keys come from the members themselves, through one exec. Without the right to that, the rest is still shown.`,
		Example: `  kubectl valkey status cache
  kubectl valkey status cache --watch
  kubectl valkey status cache -o json | jq '.shards[].members[] | select(.role == "primary") | .pod'`,
		Args: atMost(1), ValidArgsFunction: a.completeInstance,
		RunE: func(cmd *cobra.Command, args []string) error {
			if !slices.Contains([]string{"", formatJSON, formatYAML}, o.format) {
				return misuse(cmd, "--output must be json or yaml, not %q", o.format)
			}
			t, err := a.open(cmd, args)
			if err != nil {
				return err
			}
			if o.watch {
				return a.watch(cmd.Context(), t, o)
			}
			status := view.Build(t.Observer(o.live).Observe(cmd.Context(), t.valkey))
			if err := cmd.Context().Err(); err != nil {
				return err
			}
			return a.print(status, o)
		},
	}
	cmd.Flags().StringVarP(&o.format, "output", "o", "", "Print json or yaml, for scripts")
	cmd.Flags().BoolVarP(&o.watch, "watch", "w", false, "Keep showing it as it changes, until Ctrl-C")
	cmd.Flags().BoolVar(&o.live, "live", true, "Ask the members for their lag, memory and keys")
	completeFlag(cmd, "output", cobra.FixedCompletions([]string{formatJSON, formatYAML}, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

func (a *app) style() view.Style {
	style := view.Style{Colour: terminal.WantsColour(a.Out)}
	if t, ok := terminal.Writing(a.Out); ok {
		style.Width, _ = t.Size()
	}
	return style
}

func (a *app) print(status view.Status, o statusOptions) error {
	var text string
	switch o.format {
	case formatJSON:
		encoder := json.NewEncoder(a.Out)
		if !o.watch { // A stream is one object a line.
			encoder.SetIndent("", "  ")
		}
		return encoder.Encode(status)
	case formatYAML:
		encoded, err := yaml.Marshal(status)
		if err != nil {
			return err
		}
		text = string(encoded)
	default:
		text = view.Render(status, a.style())
	}
	if o.watch {
		text = "--- # " + status.Time.Format(time.TimeOnly) + "\n" + text
	}
	_, err := io.WriteString(a.Out, text)
	return err
}

// watch redraws a terminal in place. Anything else gets the whole status again whenever it changes.
func (a *app) watch(ctx context.Context, t target, o statusOptions) error {
	var last view.Status
	show := func(status view.Status) error {
		if current := status.WithoutGauges(); !reflect.DeepEqual(current, last) {
			last = current
			return a.print(status, o)
		}
		return nil
	}
	if capable, ok := terminal.Capable(a.Out); ok && o.format == "" {
		screen := capable.Screen()
		defer screen.Close()
		show = func(status view.Status) error { return screen.Draw(view.Render(status, a.style())) }
	}

	observer, status := t.Observer(o.live), view.Status{}
	err := cluster.Follow(ctx, t.Valkeeper.Valkeys(t.Namespace), t.valkey.Name, func() (bool, error) {
		valkey, err := t.reread(ctx)
		switch {
		case err == nil:
			status = view.Build(observer.Observe(ctx, valkey))
		case cluster.IsPassing(err) && status.Name != "":
			status.Notes = []string{fmt.Sprintf("this is from %s, since the API server does not answer: %v", status.Time.Format(time.TimeOnly), err)}
		default:
			return false, err
		}
		if ctx.Err() != nil {
			return true, nil // The poll was cut short, and would show healthy members as silent.
		}
		defer time.Sleep(frameRest)
		return false, show(status)
	})
	if errors.Is(err, context.Canceled) {
		return nil // That is how a watch is meant to end.
	}
	return err
}
