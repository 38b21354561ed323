package sim

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/controller/kube"
	"valkeeper.dev/valkeeper/pkg/internal/reconcile"
	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/plan"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/render"
	"valkeeper.dev/valkeeper/pkg/spec"
	"valkeeper.dev/valkeeper/pkg/state"
)

var (
	errUnreachable = errors.New("the API server does not answer")
	errTaken       = errors.New("the objects are those of an earlier instance")
	errConflict    = errors.New("the object has been modified")
)

// apiClient stands for package controller/instance: it is how the reconcile of one resource reads and writes the model.
type apiClient struct {
	o   *operator
	k   *kubernetes
	uid types.UID
	// stamps remembers those of shapes, which are slow to compute.
	stamps map[shapeKey]spec.Stamp
}

// shapeKey holds the fields of a shape that histories change.
type shapeKey struct{ image, restartedAt string }

// request waits for the API server.
func (c *apiClient) request() error {
	done := false
	c.o.w.after(c.o.w.delay(c.o.host, c.k.control)+c.o.w.DiskTime, func() { done = true })
	c.o.wait(&done)
	c.o.w.stats.Actions++
	switch {
	case c.o.dead:
		return errDead
	case !c.o.w.connects(c.o.host, c.k.control):
		return errUnreachable
	case c.k.resource.UID != c.uid:
		return errConflict // What is written for a resource that is gone is collected at once.
	}
	return nil
}

func (c *apiClient) write(change func() error) error {
	if err := c.request(); err != nil {
		return err
	}
	if err := change(); err != nil {
		return err
	}
	c.o.wrote, c.o.wroteAt = c.k.version, c.o.w.now
	c.o.w.reach(stepWritten, nil)
	return nil
}

func (c *apiClient) Load(context.Context) (reconcile.Stored, error) {
	stored, owner := c.k.cachedStored.value.Stored, c.k.cachedStored.value.owner
	if owner != "" && owner != c.uid {
		return reconcile.Stored{}, errTaken
	}
	// What the cache lacks is looked up in the API server.
	if stored.State == nil || stored.Internal.Version == 0 || stored.Config.Version == 0 {
		if err := c.request(); err != nil {
			return stored, err
		}
		live := c.k.stored
		if stored.State == nil {
			stored.State, stored.StateRecord = live.State, live.StateRecord
		}
		if stored.Internal.Version == 0 {
			stored.Internal = live.Internal
		}
		if stored.Config.Version == 0 {
			stored.Config = live.Config
		}
	}
	return stored, nil
}

func (c *apiClient) save(record *reconcile.Record, replaces uint64, set func()) (version uint64, err error) {
	err = c.write(func() error {
		if record.Version != replaces {
			return errConflict
		}
		set()
		version = c.k.version + 1
		record.Version = version
		c.k.storedChanged()
		return nil
	})
	return version, err
}

func (c *apiClient) SaveState(_ context.Context, s state.State, replaces uint64) (uint64, error) {
	return c.save(&c.k.stored.StateRecord, replaces, func() { c.k.stored.State = new(s.Clone()) })
}

func (c *apiClient) SaveInternal(_ context.Context, credentials state.Credentials, checkpoint state.Checkpoint, replaces uint64) (uint64, error) {
	secret := &c.k.stored.Internal
	return c.save(&secret.Record, replaces, func() { secret.Credentials, secret.Checkpoint = credentials, checkpoint })
}

func (c *apiClient) SaveConfig(_ context.Context, credentials state.Credentials, bundle *protocol.Bundle, replaces uint64) (uint64, error) {
	secret := &c.k.stored.Config
	return c.save(&secret.Record, replaces, func() { secret.Credentials, secret.Bundle = credentials, bundle })
}

func (c *apiClient) SaveRetained(context.Context, state.Retained, []reconcile.Ref) error { return nil }

func (c *apiClient) LiveStateVersion(context.Context) (uint64, error) {
	err := c.request()
	return c.k.stored.StateRecord.Version, err
}

func (c *apiClient) Observe(context.Context) reconcile.Objects { return c.k.cachedObjects.value }

func (c *apiClient) CheckNames(context.Context, reconcile.Desired) []error { return nil }

func setName(set render.Set) string { return render.Instance{Name: instanceName}.SetName(set) }

func (c *apiClient) ApplySupport(_ context.Context, desired reconcile.Desired, _ time.Time) (errs []error) {
	for _, set := range desired.Sets {
		for ordinal := range set.Members {
			member := names.Pod(setName(set), ordinal)
			needsClaim := desired.Spec.Persistent() && !set.Sentinel && !desired.Spec.Stopped && c.k.claims[names.Claim(member)] == nil
			errs = append(errs, c.growClaim(member, desired))
			if c.k.serviceIPs[member] != "" && !needsClaim {
				continue
			}
			errs = append(errs, c.write(func() error {
				ips := map[string]string{member: member}
				maps.Copy(ips, c.k.serviceIPs)
				c.k.serviceIPs = ips
				if needsClaim {
					c.k.ensureClaim(member, plan.VolumesOf(desired.Spec.Storage))
				}
				c.k.objectsChanged()
				return nil
			}))
		}
	}
	return errs
}

func (c *apiClient) growClaim(member string, desired reconcile.Desired) error {
	held, size := c.k.claims[names.Claim(member)], desired.Spec.Size().Storage
	if held == nil || !held.Bound || held.Volume.Size >= size || slices.Contains(desired.Obsolete, held.UID) {
		return nil
	}
	return c.write(func() error {
		held.Volume.Size = size
		c.k.objectsChanged()
		return nil
	})
}

func (c *apiClient) Orphan(_ context.Context, object reconcile.Ref, _ reconcile.Desired, _ render.Set) error {
	return c.write(func() error {
		if set := c.k.sets[object.Name]; set != nil && set.UID == object.UID {
			c.o.w.trace(set.Name, "is deleted without its pods")
			set.orphaned = true
			c.k.objectsChanged()
		}
		return nil
	})
}

func (c *apiClient) ApplyStatefulSet(_ context.Context, desired reconcile.Desired, set render.Set) error {
	key := shapeKey{set.Shape.Image, set.Shape.RestartedAt}
	if _, known := c.stamps[key]; !known {
		c.stamps = map[shapeKey]spec.Stamp{key: set.Shape.Stamp()}
	}
	name, stamp, replicas := setName(set), c.stamps[key], set.Members
	if desired.Spec.Stopped {
		replicas = 0
	}
	volumes := plan.VolumesOf(desired.StorageOf(set))
	if existing := c.k.sets[name]; existing != nil && !existing.orphaned {
		if existing.Replicas == replicas && existing.Template == stamp || existing.persistent() != (volumes != plan.Volumes{}) {
			return nil
		}
	}
	return c.write(func() error {
		if c.k.sets[name] == nil {
			c.k.sets[name] = &statefulSet{StatefulSet: reconcile.StatefulSet{Name: name}, sentinel: set.Sentinel, shard: set.Shard, orphaned: true}
		}
		s := c.k.sets[name]
		if s.orphaned {
			s.UID, s.Volumes, s.orphaned = c.k.newUID(), volumes, false
		}
		s.Generation++
		s.Replicas, s.Template, s.Image = replicas, stamp, set.Shape.Image
		c.k.objectsChanged()
		return nil
	})
}

func (c *apiClient) ApplyConnection(context.Context, render.Connection, string) error { return nil }

func (c *apiClient) Surplus(reconcile.Desired) []reconcile.Ref { return nil }

func (c *apiClient) Delete(_ context.Context, object reconcile.Ref) error {
	return c.write(func() error {
		if set := c.k.sets[object.Name]; set != nil && set.UID == object.UID {
			c.k.deleteSet(set, byProduct)
		}
		if held := c.k.claims[object.Name]; held != nil && held.UID == object.UID && !held.Terminating {
			c.k.deleteClaim(held, byProduct)
		}
		return nil
	})
}

func (c *apiClient) changeResource(change func(*reconcile.Resource)) error {
	return c.write(func() error {
		change(&c.k.resource)
		c.k.resourceChanged()
		c.k.collectGarbage()
		return nil
	})
}

func (c *apiClient) SetFinalizer(_ context.Context, wanted bool) error {
	return c.changeResource(func(r *reconcile.Resource) { r.HasFinalizer = wanted && (r.HasFinalizer || !r.Deleting) })
}

func (c *apiClient) setServices(open bool) reconcile.Result {
	if c.k.servicesOpen == open {
		return reconcile.Result{}
	}
	return reconcile.Failed(c.write(func() error {
		c.k.servicesOpen = open
		c.o.w.oracle.servicesChanged()
		c.k.objectsChanged()
		return nil
	}))
}

func (c *apiClient) OpenServices(context.Context, reconcile.Desired) reconcile.Result {
	return c.setServices(true)
}

func (c *apiClient) CloseServices(context.Context, reconcile.Desired) reconcile.Result {
	return c.setServices(false)
}

func (c *apiClient) AwaitRoutes(context.Context, reconcile.Desired, []plan.Member) {}
func (c *apiClient) RouteTo(context.Context, reconcile.Desired, plan.Member) error { return nil }

func (c *apiClient) WriteStatus(_ context.Context, status reconcile.Status) error {
	return c.changeResource(func(r *reconcile.Resource) { r.Status = status })
}

func (c *apiClient) ClearAcceptDataLoss(context.Context) error {
	return c.changeResource(func(r *reconcile.Resource) { r.AcceptDataLoss = "" })
}

func (c *apiClient) Event(step plan.Step) {
	if !c.o.dead {
		c.o.w.stats.count("Event " + step.Reason)
	}
}

func (c *apiClient) PrimaryChanged(string, time.Duration) {}

// podClient is the reconcile's Pods.
type podClient struct{ *apiClient }

func (c podClient) change(m plan.Member, change func(*pod)) error {
	return c.write(func() error {
		p := c.k.pods[m.Name]
		if p == nil {
			return nil
		}
		if p.uid != m.Pod.UID {
			return kube.ErrStale
		}
		change(p)
		c.k.objectsChanged()
		return nil
	})
}

func (c podClient) Live(_ context.Context, name string) (reconcile.LivePod, error) {
	err := c.request()
	if p := c.k.pods[name]; p != nil && err == nil {
		return reconcile.LivePod{UID: p.uid, Terminating: p.terminating, Grace: p.grace}, nil
	}
	return reconcile.LivePod{}, err
}

func (c podClient) Delete(_ context.Context, m plan.Member, grace *time.Duration) error {
	return c.change(m, func(p *pod) {
		if grace != nil {
			p.grace = *grace
		}
		c.k.deletePod(p, byProduct, p.grace == 0)
	})
}

func (c podClient) SetRole(_ context.Context, m plan.Member, role api.Role, term int64) error {
	return c.change(m, func(p *pod) { p.role, p.term = role, term })
}

func (c podClient) ClearPromote(_ context.Context, m plan.Member) error {
	return c.change(m, func(p *pod) { p.wantsPromotion = false })
}

func (c podClient) Resize(context.Context, plan.Member, plan.Resize) error { return errNotModelled }

func (c podClient) Remount(context.Context, plan.Member, int64) error { return errNotModelled }
