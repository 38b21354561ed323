package cluster

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"valkeeper.dev/valkeeper/pkg/agent/console/wire"
	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/plugin/view"
)

// Observer gathers what there is to show about an instance. What it may not read becomes a note, never an error.
type Observer struct {
	cluster *Cluster
	live    bool
	// zones is by node, and refusal is why there are no live figures. Both spare a watch from asking again.
	zones   map[string]string
	refusal string
}

// Observer returns an observer, which asks the members themselves only if live is true.
func (c *Cluster) Observer(live bool) *Observer {
	return &Observer{cluster: c, live: live, zones: map[string]string{}}
}

// Observe reads the pods, users and members of an instance.
func (o *Observer) Observe(ctx context.Context, valkey *api.Valkey) view.Facts {
	facts := view.Facts{Valkey: valkey, Flags: o.cluster.Flags, Zones: o.zones, Now: time.Now()}
	var err error
	if facts.Users, err = o.cluster.Users(ctx, valkey.Name); err != nil {
		facts.Notes = append(facts.Notes, "no users are shown: "+explain(err, "list valkeyusers"))
	}
	if facts.Pods, err = o.cluster.Pods(ctx, valkey); err != nil {
		facts.Notes = append(facts.Notes, "only the operator's last report is shown: "+explain(err, "list pods"))
	}
	facts.PodsKnown = err == nil
	var why string
	if facts.Sightings, why = o.survey(ctx, facts.Pods); why != "" {
		facts.Notes = append(facts.Notes, "no lag, memory or keys are shown: "+why)
	}
	o.findZones(ctx, facts)
	return facts
}

func (o *Observer) survey(ctx context.Context, pods []corev1.Pod) (sightings []wire.Sighting, whyNot string) {
	if !o.live || o.refusal != "" {
		return nil, o.refusal
	}
	sightings, err := o.cluster.Survey(ctx, pods)
	if err == nil {
		return sightings, ""
	}
	whyNot = explain(err, "create pods/exec")
	if apierrors.IsForbidden(err) {
		o.refusal = whyNot
	}
	return nil, whyNot
}

// findZones reads a Node only when no member has named its zone, since few people may read Nodes.
func (o *Observer) findZones(ctx context.Context, facts view.Facts) {
	told := map[string]string{}
	for _, sighting := range facts.Sightings {
		told[sighting.Member] = sighting.Zone
	}
	for _, pod := range facts.Pods {
		if zone := told[pod.Name]; zone != "" && pod.Spec.NodeName != "" {
			o.zones[pod.Spec.NodeName] = zone
		}
	}
	nodes := o.cluster.Metadata.Resource(corev1.SchemeGroupVersion.WithResource("nodes"))
	refused := false
	for _, pod := range facts.Pods {
		name := pod.Spec.NodeName
		if _, known := o.zones[name]; known || name == "" {
			continue
		}
		if o.zones[name] = ""; refused {
			continue
		}
		node, err := nodes.Get(ctx, name, metav1.GetOptions{})
		if refused = apierrors.IsForbidden(err); err == nil {
			o.zones[name] = node.Labels[corev1.LabelTopologyZone]
		}
	}
}

func explain(err error, right string) string {
	if apierrors.IsForbidden(err) {
		return "that takes the right to " + right
	}
	return err.Error()
}
