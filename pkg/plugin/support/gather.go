package support

import (
	"context"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/plugin/cluster"
	"valkeeper.dev/valkeeper/pkg/plugin/redact"
	"valkeeper.dev/valkeeper/pkg/plugin/view"
	"valkeeper.dev/valkeeper/pkg/spec"
	"valkeeper.dev/valkeeper/pkg/version"
)

// atOnce bounds the requests under way.
const atOnce = 8

// Options are the limits of a bundle.
type Options struct {
	// Tail is the number of lines of each log. Zero leaves logs out.
	Tail int64
	// UncheckedLogs takes logs even if the Secrets that they should be searched for cannot be read.
	UncheckedLogs bool
}

var children = []schema.GroupVersionResource{
	appsv1.SchemeGroupVersion.WithResource("statefulsets"),
	appsv1.SchemeGroupVersion.WithResource("deployments"),
	appsv1.SchemeGroupVersion.WithResource("replicasets"),
	batchv1.SchemeGroupVersion.WithResource("jobs"),
	corev1.SchemeGroupVersion.WithResource("services"),
	corev1.SchemeGroupVersion.WithResource("persistentvolumeclaims"),
	discoveryv1.SchemeGroupVersion.WithResource("endpointslices"),
	networkingv1.SchemeGroupVersion.WithResource("networkpolicies"),
	policyv1.SchemeGroupVersion.WithResource("poddisruptionbudgets"),
}

type gatherer struct {
	*Bundle
	cluster *cluster.Cluster
	valkey  *api.Valkey
	options Options

	users   []api.ValkeyUser
	backups []api.ValkeyBackup
	// pods include the follower and those of Jobs.
	pods []corev1.Pod
	// subjects are the names of the objects whose Events belong in the bundle.
	subjects []string
	// unchecked is why not every secret is known.
	unchecked error
}

// Gather reads all that the caller may read about an instance.
func Gather(ctx context.Context, c *cluster.Cluster, valkey *api.Valkey, options Options) *Bundle {
	g := &gatherer{cluster: c, valkey: valkey, options: options, Bundle: &Bundle{
		title: fmt.Sprintf("Support bundle of Valkey %s/%s, by kubectl-valkey %s", valkey.Namespace, valkey.Name, version.Version),
		made:  time.Now(), redactor: redact.New(valkey.Namespace, valkey.Name, "valkey", "valkeeper", "default"),
		objects: map[string]redact.Object{}, texts: map[string]string{},
	}}
	g.resources(ctx)
	g.children(ctx)
	g.state(ctx)
	g.secrets(ctx)
	g.events(ctx)
	g.platform(ctx)
	facts := c.Observer(true).Observe(ctx, valkey)
	facts.Flags = "-n " + valkey.Namespace // The caller's context and kubeconfig are no one else's business.
	g.addText("status.txt", view.Render(view.Build(facts), view.Style{}))

	var work errgroup.Group
	work.SetLimit(atOnce)
	g.reports(ctx, &work)
	g.logs(ctx, &work)
	_ = work.Wait() // Failures are gaps.
	return g.Bundle
}

func addResource[T metav1.Object](g *gatherer, resource string, object T) {
	g.subjects = append(g.subjects, object.GetName())
	addObject(g.Bundle, path.Join(resource, object.GetName()), object)
}

func (g *gatherer) resources(ctx context.Context) {
	addResource(g, "valkeys", g.valkey)
	var err error
	g.users, err = g.cluster.Users(ctx, g.valkey.Name)
	g.missingSecretsOf("valkeyusers", err)
	for _, user := range g.users {
		addResource(g, "valkeyusers", &user)
	}
	if backups, err := g.cluster.Valkeeper.ValkeyBackups(g.valkey.Namespace).List(ctx, metav1.ListOptions{}); !g.missing("valkeybackups", err) {
		g.backups = slices.DeleteFunc(backups.Items, func(backup api.ValkeyBackup) bool { return backup.Spec.InstanceName != g.valkey.Name })
	}
	for _, backup := range g.backups {
		addResource(g, "valkeybackups", &backup)
	}
	if shared := (spec.Spec{ValkeySpec: g.valkey.Spec}).SharedSentinels(); shared != "" {
		sentinel, err := g.cluster.Valkeeper.ValkeySentinels(g.valkey.Namespace).Get(ctx, shared, metav1.GetOptions{})
		if !g.missing("valkeysentinels", err) {
			addResource(g, "valkeysentinels", sentinel)
		}
	}
}

func (g *gatherer) children(ctx context.Context) {
	if pods, err := g.cluster.Kube.CoreV1().Pods(g.valkey.Namespace).List(ctx, cluster.Selector(g.valkey)); !g.missing("pods", err) {
		g.pods = pods.Items
	}
	for _, pod := range g.pods {
		addResource(g, "pods", &pod)
	}
	for _, kind := range children {
		list, err := g.cluster.Untyped.Resource(kind).Namespace(g.valkey.Namespace).List(ctx, cluster.Selector(g.valkey))
		if g.missing(kind.Resource, err) {
			continue
		}
		for _, object := range list.Items {
			addResource(g, kind.Resource, &object)
		}
	}
}

// state is decoded, because it holds a copy of the spec, whose fields must be redacted as the spec's are.
func (g *gatherer) state(ctx context.Context) {
	stored, err := g.cluster.Kube.CoreV1().ConfigMaps(g.valkey.Namespace).Get(ctx, names.State(g.valkey.Name), metav1.GetOptions{})
	if g.missing("state", err) {
		return
	}
	entries := map[string]json.RawMessage{}
	for key, text := range stored.Data {
		entries[key] = json.RawMessage(text)
	}
	addObject(g.Bundle, "state", entries)
}

func (g *gatherer) events(ctx context.Context) {
	list, err := g.cluster.Kube.CoreV1().Events(g.valkey.Namespace).List(ctx, metav1.ListOptions{})
	if g.missing("events", err) {
		return
	}
	var lines []string
	for _, event := range list.Items {
		if !slices.Contains(g.subjects, event.InvolvedObject.Name) {
			continue
		}
		last := event.LastTimestamp.Time
		if last.IsZero() {
			last = event.CreationTimestamp.Time
		}
		lines = append(lines, fmt.Sprintf("%s  %-7s  %s/%s  %s (x%d): %s\n", last.UTC().Format(time.RFC3339), event.Type,
			event.InvolvedObject.Kind, event.InvolvedObject.Name, event.Reason, max(event.Count, 1), event.Message))
	}
	slices.Sort(lines)
	g.addText("events.txt", strings.Join(lines, ""))
}

// node is the part of a Node that bears on a member.
type node struct {
	Zone        string                 `json:"zone,omitempty"`
	Cordoned    bool                   `json:"cordoned,omitempty"`
	Taints      []corev1.Taint         `json:"taints,omitempty"`
	Allocatable corev1.ResourceList    `json:"allocatable"`
	Conditions  []corev1.NodeCondition `json:"conditions"`
	Kubelet     string                 `json:"kubelet"`
	Kernel      string                 `json:"kernel"`
	Runtime     string                 `json:"runtime"`
}

func (g *gatherer) platform(ctx context.Context) {
	if served, err := g.cluster.Kube.Discovery().RESTClient().Get().AbsPath("/version").DoRaw(ctx); !g.missing("kubernetes", err) {
		addObject(g.Bundle, "kubernetes", json.RawMessage(served))
	}
	seen := map[string]bool{"": true}
	for _, pod := range g.pods {
		if seen[pod.Spec.NodeName] {
			continue
		}
		seen[pod.Spec.NodeName] = true
		n, err := g.cluster.Kube.CoreV1().Nodes().Get(ctx, pod.Spec.NodeName, metav1.GetOptions{})
		if name := path.Join("nodes", pod.Spec.NodeName); !g.missing(name, err) {
			info := n.Status.NodeInfo
			addObject(g.Bundle, name, node{
				Zone: n.Labels[corev1.LabelTopologyZone], Cordoned: n.Spec.Unschedulable, Taints: n.Spec.Taints,
				Allocatable: n.Status.Allocatable, Conditions: n.Status.Conditions,
				Kubelet: info.KubeletVersion, Kernel: info.KernelVersion, Runtime: info.ContainerRuntimeVersion,
			})
		}
	}
}

func (g *gatherer) reports(ctx context.Context, work *errgroup.Group) {
	for _, pod := range g.pods {
		if !cluster.IsRunning(pod) {
			continue
		}
		work.Go(func() error {
			report, err := g.cluster.Report(ctx, pod.Name)
			if name := path.Join("agents", pod.Name); !g.missing(name, err) {
				addObject(g.Bundle, name, report)
			}
			return nil
		})
	}
}
