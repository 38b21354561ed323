package plugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/plugin/cluster"
	"valkeeper.dev/valkeeper/pkg/plugin/view"
)

// unseenAfter is how long a request may go unseen before the progress doubts that an operator runs.
const unseenAfter = 5 * time.Second

// waitOptions are the flags of every command that asks the operator for something.
type waitOptions struct {
	wait    bool
	timeout time.Duration
}

func (o *waitOptions) addTo(cmd *cobra.Command, timeout time.Duration) {
	cmd.Flags().BoolVar(&o.wait, "wait", true, "Wait until it is done, and show progress")
	cmd.Flags().DurationVar(&o.timeout, "timeout", timeout, "How long to wait, such as 90s; 0 is for ever")
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		if o.timeout < 0 {
			return misuse(cmd, "--timeout cannot be negative: use 0 to wait for ever, or --wait=false not to wait")
		}
		return nil
	}
}

// pollResult is how far work has come.
type pollResult struct {
	progress string
	done     bool
	// unseen is true until the operator has reacted.
	unseen bool
}

// job is a request that has been made, and how to follow it.
type job struct {
	// asked and finished are the result, without and with waiting.
	asked    string
	finished func() string
	// afterwards tells someone who stops waiting what happens to the request.
	afterwards func() string

	kind cluster.Watchable
	name string
	poll func(context.Context) (pollResult, error)
}

// await prints progress to standard error and the result to standard output.
func (a *app) await(ctx context.Context, o waitOptions, j job) error {
	if !o.wait {
		fmt.Fprintln(a.Out, j.asked)
		return nil
	}
	waiting, cancel := context.WithTimeout(ctx, cmp.Or(o.timeout, math.MaxInt64))
	defer cancel()

	lines := progress{out: a.ErrOut, start: time.Now()}
	lines.say(j.asked)
	err := cluster.Follow(waiting, j.kind, j.name, func() (bool, error) {
		seen, err := j.poll(waiting)
		switch {
		case waiting.Err() != nil:
			return false, waiting.Err()
		case cluster.IsPassing(err):
			lines.say("the API server does not answer: " + err.Error())
			return false, nil
		case seen.unseen && time.Since(lines.start) > unseenAfter:
			lines.say("no operator has reacted yet; check that one runs: kubectl get pods -A -l " + names.OperatorSelector)
		case err == nil && !seen.done:
			lines.say(seen.progress)
		}
		return seen.done, err
	})
	switch {
	case err == nil:
		fmt.Fprintln(a.Out, j.finished())
	case ctx.Err() != nil:
		return errors.New("no longer waiting\n" + j.afterwards())
	case waiting.Err() != nil:
		return fmt.Errorf("not done within the --timeout of %s; last seen: %s\n%s", o.timeout, lines.last, j.afterwards())
	}
	return err
}

// progress prints each new line with the time since the start.
type progress struct {
	out   io.Writer
	start time.Time
	last  string
}

func (p *progress) say(line string) {
	if line != "" && line != p.last {
		p.last = line
		fmt.Fprintf(p.out, "%6s  %s\n", time.Since(p.start).Round(time.Second), view.Printable(line))
	}
}

// stalledError is for an instance that cannot go on without a person.
type stalledError struct {
	instance string
	view.Problem
}

func (e *stalledError) Error() string {
	text := fmt.Sprintf("%s is Stalled (%s): %s\n%s", e.instance, e.Reason, e.Cause, e.Next)
	if e.Command != "" {
		text += "\n  " + e.Command
	}
	return text
}

// stalled returns nil unless the instance is Stalled on its present spec.
func (t target) stalled(valkey *api.Valkey) *stalledError {
	if problem, stalled := view.Stall(valkey, t.Flags); stalled {
		return &stalledError{valkey.Name, problem}
	}
	return nil
}

func isObserved(valkey *api.Valkey) bool {
	return valkey.Status.ObservedGeneration >= valkey.Generation
}

// isReady also holds if all that is left waits for a set time, which may be days away.
func isReady(valkey *api.Valkey) bool {
	ready := meta.FindStatusCondition(valkey.Status.Conditions, api.ConditionReady)
	return isObserved(valkey) && ready != nil && (ready.Status == metav1.ConditionTrue || ready.Reason == api.ReasonScheduled)
}

func describe(valkey *api.Valkey) string {
	return string(valkey.Status.Phase) + ": " + valkey.Status.Message
}
