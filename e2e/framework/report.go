package framework

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The most lines that a report gives to each of its parts.
const (
	resourceLines    = 400
	eventLines       = 60
	containerLines   = 30
	operatorLogLines = 120
)

// report describes the namespace for a test that failed. What cannot be read appears as its error.
func (ns *Namespace) report() string {
	var out strings.Builder
	section := func(title, text string, lines int) {
		if text = strings.TrimSpace(text); text != "" {
			all := strings.Split(text, "\n")
			fmt.Fprintf(&out, "\n===== %s\n%s\n", title, strings.Join(all[max(0, len(all)-lines):], "\n"))
		}
	}
	get := func(args ...string) string {
		return OrError(ns.Kubectl(append([]string{"get"}, args...)...))
	}

	section("resources in "+ns.Name, get("valkeys,valkeyusers", "--output", "yaml"), resourceLines)
	section("shared Sentinels", get("valkeysentinels", "--output", "jsonpath={.items[*].status}"), resourceLines)
	section("objects", get("pods,statefulsets,services,pvc,pdb", "--output", "wide"), resourceLines)
	section("Events", get("events", "--sort-by", ".metadata.resourceVersion"), eventLines)
	for _, log := range ns.site.podLogs(ns.Name, corev1.PodLogOptions{TailLines: new(int64(containerLines))}) {
		section("log of "+log.source, log.text, containerLines)
	}
	for pod := range strings.FieldsSeq(get("pods", "--selector", "statefulset.kubernetes.io/pod-name", "--output", "name")) {
		// Only a cluster's members have the file.
		if nodes, err := (&Instance{NS: ns}).Shell(pod, `while read -r line; do echo "$line"; done < /data/nodes.conf`); err == nil {
			section("nodes.conf of "+pod, nodes, containerLines)
		}
	}
	section("log of the operator", strings.Join(ns.OperatorLog(), "\n"), operatorLogLines)
	return out.String()
}

// OperatorLog returns the lines about this namespace from every operator pod.
func (ns *Namespace) OperatorLog() []string {
	var lines []string
	for _, log := range ns.site.podLogs(OperatorNamespace, corev1.PodLogOptions{SinceTime: &metav1.Time{Time: ns.created}}) {
		lines = append(lines, slices.DeleteFunc(strings.Split(log.text, "\n"), func(line string) bool {
			return !strings.Contains(line, ns.Name)
		})...)
	}
	return lines
}

type containerLog struct{ source, text string }

// podLogs reads the logs of all containers in a namespace, and those of their previous runs.
func (s site) podLogs(namespace string, options corev1.PodLogOptions) []containerLog {
	api := s.kube().CoreV1().Pods(namespace)
	list, err := api.List(ctx, metav1.ListOptions{})
	if err != nil {
		return []containerLog{{namespace, err.Error()}}
	}
	var logs []containerLog
	read := func(pod, source string) {
		text, err := api.GetLogs(pod, &options).DoRaw(ctx)
		logs = append(logs, containerLog{source, OrError(string(text), err)})
	}
	for _, pod := range list.Items {
		for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
			source := pod.Name + "/" + container.Name
			options.Container = container.Name
			if options.Previous = container.RestartCount > 0; options.Previous {
				read(pod.Name, source+" before its restart")
			}
			options.Previous = false
			read(pod.Name, source)
		}
	}
	return logs
}

// OrError returns the error's text if there is an error, and otherwise the text.
func OrError(text string, err error) string {
	if err != nil {
		return err.Error()
	}
	return text
}

// ExpectUndisclosed looks for the passwords in every log, and in every object that is not a Secret.
func (ns *Namespace) ExpectUndisclosed(t *testing.T, passwords ...string) {
	t.Helper()
	places := map[string]string{"the operator's log": strings.Join(ns.OperatorLog(), "\n")}
	for _, log := range ns.site.podLogs(ns.Name, corev1.PodLogOptions{}) {
		places["the log of "+log.source] = log.text
	}
	for _, k := range []Kind{Valkeys, ValkeyUsers, StatefulSets, Pods, ConfigMaps, events} {
		for _, object := range ns.List(t, k) {
			places[k.Name+" "+object.GetName()] = string(Must(object.MarshalJSON())(t))
		}
	}
	for place, text := range places {
		for _, password := range passwords {
			if strings.Contains(text, password) {
				t.Errorf("%s holds a password", place)
			}
		}
	}
}
