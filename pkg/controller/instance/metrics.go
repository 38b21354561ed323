package instance

import (
	"cmp"
	"time"

	"k8s.io/client-go/tools/cache"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/certs"
	"valkeeper.dev/valkeeper/pkg/metrics"
	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/plan"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

// measured returns the operator's instances as they are at a scrape.
func (c *Controller) measured() []metrics.Instance {
	var instances []metrics.Instance
	for _, valkey := range c.cluster.Valkeys.All() {
		if !c.cluster.Selects(valkey) {
			continue
		}
		instance := metrics.Instance{
			Namespace: valkey.Namespace, Name: valkey.Name, Arch: valkey.Spec.Arch, Status: valkey.Status,
			Created: valkey.CreationTimestamp.Time, Scheduled: valkey.Spec.Backup != nil && valkey.Spec.Backup.Schedule != "",
		}
		if valkey.Spec.TLS != nil {
			instance.CertificateExpiry = c.certificateExpiry(cache.MetaObjectToName(valkey))
		}
		instances = append(instances, instance)
	}
	return instances
}

// certificateExpiry goes by what the members have been given, not by a newer Secret that they could not use.
func (c *Controller) certificateExpiry(key cache.ObjectName) time.Time {
	secret, ok := c.cluster.Secrets.Get(key.Namespace, names.Config(key.Name))
	if !ok {
		return time.Time{}
	}
	bundle, err := protocol.DecodeBundle(secret.Data[protocol.BundleFile])
	if err != nil || bundle.TLS == nil {
		return time.Time{}
	}
	return certs.Pair{Certificate: bundle.TLS.Certificate, Key: bundle.TLS.Key}.Expiry()
}

// measurePrimaries times each change of primary from the first pass that found the shard without one.
func (p *pass) measurePrimaries(steps []plan.Step) {
	for _, step := range steps {
		if planned := step.Reason == api.EventHandover; planned || step.Reason == api.EventFailover {
			var took time.Duration
			if since, seen := p.vacantSince[step.Member.Shard]; seen {
				took = p.snapshot.Now.Sub(since)
			}
			p.options.Metrics.PrimaryChanged(p.key.Namespace, p.key.Name, planned, took)
		}
	}
	vacant := map[int]time.Time{}
	for _, shard := range p.snapshot.Shards {
		if !shard.Led() && p.phase != api.PhaseStopped && !p.stored.state.Accepted.Stopped {
			vacant[shard.Index] = cmp.Or(p.vacantSince[shard.Index], p.snapshot.Now)
		}
	}
	p.vacantSince = vacant
}
