package e2e

import (
	"fmt"
	"slices"
	"strings"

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
func (ns *namespace) report() string {
	var out strings.Builder
	section := func(title, text string, lines int) {
		if text = strings.TrimSpace(text); text != "" {
			all := strings.Split(text, "\n")
			fmt.Fprintf(&out, "\n===== %s\n%s\n", title, strings.Join(all[max(0, len(all)-lines):], "\n"))
		}
	}
	get := func(args ...string) string {
		return orError(kubectl(append([]string{"get", "--namespace", ns.name}, args...)...))
	}

	section("resources in "+ns.name, get("valkeys,valkeyusers", "--output", "yaml"), resourceLines)
	section("shared Sentinels", get("valkeysentinels", "--output", "jsonpath={.items[*].status}"), resourceLines)
	section("objects", get("pods,statefulsets,services,pvc,pdb", "--output", "wide"), resourceLines)
	section("Events", get("events", "--sort-by", ".metadata.resourceVersion"), eventLines)
	for _, log := range podLogs(ns.name, corev1.PodLogOptions{TailLines: new(int64(containerLines))}) {
		section("log of "+log.source, log.text, containerLines)
	}
	for pod := range strings.FieldsSeq(get("pods", "--selector", "statefulset.kubernetes.io/pod-name", "--output", "name")) {
		// Only a cluster's members have the file.
		if nodes, err := (&instance{ns: ns}).shell(pod, `while read -r line; do echo "$line"; done < /data/nodes.conf`); err == nil {
			section("nodes.conf of "+pod, nodes, containerLines)
		}
	}
	section("log of the operator", strings.Join(ns.operatorLog(), "\n"), operatorLogLines)
	return out.String()
}

// operatorLog returns the lines about this namespace from every operator pod.
func (ns *namespace) operatorLog() []string {
	var lines []string
	for _, log := range podLogs(operatorNamespace, corev1.PodLogOptions{SinceTime: &metav1.Time{Time: ns.created}}) {
		lines = append(lines, slices.DeleteFunc(strings.Split(log.text, "\n"), func(line string) bool {
			return !strings.Contains(line, ns.name)
		})...)
	}
	return lines
}

type containerLog struct{ source, text string }

// podLogs reads the logs of all containers in a namespace, and those of their previous runs.
func podLogs(namespace string, options corev1.PodLogOptions) []containerLog {
	api := kube.CoreV1().Pods(namespace)
	list, err := api.List(ctx, metav1.ListOptions{})
	if err != nil {
		return []containerLog{{namespace, err.Error()}}
	}
	var logs []containerLog
	read := func(pod, source string) {
		text, err := api.GetLogs(pod, &options).DoRaw(ctx)
		logs = append(logs, containerLog{source, orError(string(text), err)})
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

func orError(text string, err error) string {
	if err != nil {
		return err.Error()
	}
	return text
}
