package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

const (
	withExporter = "metrics: {enabled: true}"
	// metricsPort names the port of both the operator and the exporter.
	metricsPort = "metrics"
)

// samples is one scrape. Each key is a metric's name with its labels, as they were served.
type samples map[string]float64

// namedPort returns the container that has the port, and its number.
func namedPort(pod *corev1.Pod, name string) (container string, number int32, found bool) {
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		for _, port := range c.Ports {
			if port.Name == name {
				return c.Name, port.ContainerPort, true
			}
		}
	}
	return "", 0, false
}

func scrape(pod *corev1.Pod) (samples, error) {
	_, port, found := namedPort(pod, metricsPort)
	if !found {
		return nil, fmt.Errorf("%s has no port named %s", pod.Name, metricsPort)
	}
	body, err := kube.CoreV1().Pods(pod.Namespace).ProxyGet("http", pod.Name, fmt.Sprint(port), "/metrics", nil).DoRaw(ctx)
	if err != nil {
		return nil, fmt.Errorf("scrape %s: %w", pod.Name, err)
	}
	all := samples{}
	for line := range strings.Lines(string(body)) {
		if space := strings.LastIndex(line, " "); space > 0 && !strings.HasPrefix(line, "#") {
			if all[line[:space]], err = strconv.ParseFloat(strings.TrimSpace(line[space:]), 64); err != nil {
				return nil, fmt.Errorf("scrape %s: %w", pod.Name, err)
			}
		}
	}
	return all, nil
}

func awaitSamples(t testing.TB, pod *corev1.Pod, what string, check func(samples) error) (passed samples) {
	t.Helper()
	eventually(t, pod.Name+" to report "+what, func() (err error) {
		if passed, err = scrape(pod); err != nil {
			return err
		}
		return check(passed)
	})
	return passed
}

// matching keeps the series whose names start as given, and that have all the labels, each written as name="value".
func (s samples) matching(start string, labels ...string) samples {
	kept := samples{}
	for series, value := range s {
		lacks := func(label string) bool { return !strings.Contains(series, label) }
		if strings.HasPrefix(series, start) && !slices.ContainsFunc(labels, lacks) {
			kept[series] = value
		}
	}
	return kept
}

// sum adds up a metric's series that have the labels. It is an error if there is none.
func (s samples) sum(name string, labels ...string) (total float64, err error) {
	err = fmt.Errorf("no series %s%v", name, labels)
	for series, value := range s.matching(name, labels...) {
		if series == name || series[len(name)] == '{' {
			total, err = total+value, nil
		}
	}
	return total, err
}

func (s samples) is(want float64, name string, labels ...string) error {
	got, err := s.sum(name, labels...)
	return errors.Join(err, equal(fmt.Sprint(name, labels), got, want))
}

func (s samples) atLeast(want float64, name string, labels ...string) error {
	got, err := s.sum(name, labels...)
	if err == nil && got < want {
		return fmt.Errorf("%s%v is %v, want at least %v", name, labels, got, want)
	}
	return err
}

// seriesLabel picks the operator's series about this namespace's instances.
func (ns *namespace) seriesLabel() string { return fmt.Sprintf("valkey_namespace=%q", ns.name) }
