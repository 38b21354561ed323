package framework

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

// Names that the tests of metrics share.
const (
	WithExporter = "metrics: {enabled: true}"
	// metricsPort names the port of both the operator and the exporter.
	metricsPort = "metrics"
)

// Samples is one scrape. Each key is a metric's name with its labels, as they were served.
type Samples map[string]float64

// NamedPort returns the container that has the port, and its number.
func NamedPort(pod *corev1.Pod, name string) (container string, number int32, found bool) {
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		for _, port := range c.Ports {
			if port.Name == name {
				return c.Name, port.ContainerPort, true
			}
		}
	}
	return "", 0, false
}

// Scrape reads a pod's metrics.
func Scrape(pod *corev1.Pod) (Samples, error) {
	_, port, found := NamedPort(pod, metricsPort)
	if !found {
		return nil, fmt.Errorf("%s has no port named %s", pod.Name, metricsPort)
	}
	body, err := Kube.CoreV1().Pods(pod.Namespace).ProxyGet("http", pod.Name, fmt.Sprint(port), "/metrics", nil).DoRaw(ctx)
	if err != nil {
		return nil, fmt.Errorf("scrape %s: %w", pod.Name, err)
	}
	all := Samples{}
	for line := range strings.Lines(string(body)) {
		if space := strings.LastIndex(line, " "); space > 0 && !strings.HasPrefix(line, "#") {
			if all[line[:space]], err = strconv.ParseFloat(strings.TrimSpace(line[space:]), 64); err != nil {
				return nil, fmt.Errorf("scrape %s: %w", pod.Name, err)
			}
		}
	}
	return all, nil
}

// AwaitSamples scrapes the pod until the check passes, and returns that scrape.
func AwaitSamples(t testing.TB, pod *corev1.Pod, what string, check func(Samples) error) (passed Samples) {
	t.Helper()
	Eventually(t, pod.Name+" to report "+what, func() (err error) {
		if passed, err = Scrape(pod); err != nil {
			return err
		}
		return check(passed)
	})
	return passed
}

// Matching keeps the series whose names start as given, and that have all the labels, each written as name="value".
func (s Samples) Matching(start string, labels ...string) Samples {
	kept := Samples{}
	for series, value := range s {
		lacks := func(label string) bool { return !strings.Contains(series, label) }
		if strings.HasPrefix(series, start) && !slices.ContainsFunc(labels, lacks) {
			kept[series] = value
		}
	}
	return kept
}

// Sum adds up a metric's series that have the labels. It is an error if there is none.
func (s Samples) Sum(name string, labels ...string) (total float64, err error) {
	err = fmt.Errorf("no series %s%v", name, labels)
	for series, value := range s.Matching(name, labels...) {
		if series == name || series[len(name)] == '{' {
			total, err = total+value, nil
		}
	}
	return total, err
}

// Is passes if the metric's series with those labels add up to want.
func (s Samples) Is(want float64, name string, labels ...string) error {
	got, err := s.Sum(name, labels...)
	return errors.Join(err, Equal(fmt.Sprint(name, labels), got, want))
}

// AtLeast passes if the metric's series with those labels add up to want or more.
func (s Samples) AtLeast(want float64, name string, labels ...string) error {
	got, err := s.Sum(name, labels...)
	if err == nil && got < want {
		return fmt.Errorf("%s%v is %v, want at least %v", name, labels, got, want)
	}
	return err
}

// SeriesLabel picks the operator's series about this namespace's instances.
func (ns *Namespace) SeriesLabel() string { return fmt.Sprintf("valkey_namespace=%q", ns.Name) }
