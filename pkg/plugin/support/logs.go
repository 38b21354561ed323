package support

import (
	"context"
	"encoding/json"
	"errors"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"valkeeper.dev/valkeeper/pkg/names"
)

// logLimit ends the wait for a node that does not answer.
const logLimit = 20 * time.Second

func (g *gatherer) logs(ctx context.Context, work *errgroup.Group) {
	operators, err := g.cluster.OperatorPods(ctx)
	if err == nil && len(operators) == 0 {
		err = errors.New("no pod of an operator was found")
	}
	g.missing("operator", err)
	for _, pod := range operators {
		addObject(g.Bundle, path.Join("operator", pod.Name), &pod)
	}
	if g.options.Tail == 0 || !g.options.UncheckedLogs && g.missing("logs", g.unchecked) {
		return
	}
	for _, pod := range g.pods {
		g.logsOf(ctx, work, "logs", pod, names.IsOwnContainer, func(string) bool { return true })
	}
	for _, pod := range operators {
		g.logsOf(ctx, work, "operator", pod, func(container string) bool { return container == "operator" }, g.concernsInstance)
	}
}

// concernsInstance keeps other people's instances out of the bundle.
func (g *gatherer) concernsInstance(line string) bool {
	var entry struct {
		Resource string `json:"resource"`
		// Event is one, of any namespace, that client-go could not write.
		Event json.RawMessage `json:"event"`
	}
	if json.Unmarshal([]byte(line), &entry) != nil || entry.Resource == "" {
		return entry.Event == nil // A panic, or a line about the operator itself.
	}
	namespace, name, _ := strings.Cut(entry.Resource, "/")
	shared, _ := names.OfShared(name)
	return namespace == g.valkey.Namespace && (slices.Contains(g.subjects, name) || slices.Contains(g.subjects, shared))
}

func (g *gatherer) logsOf(ctx context.Context, work *errgroup.Group, folder string, pod corev1.Pod, wanted, keep func(string) bool) {
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if !wanted(status.Name) {
			continue
		}
		take := func(suffix string, previous bool) {
			work.Go(func() error {
				text, err := g.read(ctx, pod, corev1.PodLogOptions{Container: status.Name, Previous: previous, TailLines: &g.options.Tail}, keep)
				if name := path.Join(folder, pod.Name, status.Name+suffix); !g.missing(name, err) && text != "" {
					g.addText(name, text)
				}
				return nil
			})
		}
		if status.State.Waiting == nil {
			take(".log", false)
		}
		if status.LastTerminationState.Terminated != nil {
			take(".previous.log", true)
		}
	}
}

func (g *gatherer) read(ctx context.Context, pod corev1.Pod, options corev1.PodLogOptions, keep func(string) bool) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, logLimit)
	defer cancel()
	raw, err := g.cluster.Kube.CoreV1().Pods(pod.Namespace).GetLogs(pod.Name, &options).DoRaw(ctx)
	var text strings.Builder
	for line := range strings.Lines(string(raw)) {
		if keep(line) {
			text.WriteString(line)
		}
	}
	return text.String(), err
}
