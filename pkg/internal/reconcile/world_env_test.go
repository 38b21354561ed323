package reconcile

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"valkeeper.dev/valkeeper/pkg/acl"
	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/controller/accounts"
	"valkeeper.dev/valkeeper/pkg/controller/agents"
	"valkeeper.dev/valkeeper/pkg/lifecycle"
	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/plan"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/render"
	"valkeeper.dev/valkeeper/pkg/state"
)

// The world is all of Env.

func (w *world) Now() time.Time { return w.now }

func (w *world) NewPassword() string {
	w.serial++
	return fmt.Sprint("password", w.serial)
}

func (w *world) Parallel(n int, job func(int)) {
	for i := range n {
		job(i)
	}
}

func (w *world) Overlap(work, meanwhile func()) {
	w.meanwhile = meanwhile
	work()
	w.meanwhile = nil
}

func (w *world) Load(context.Context) (Stored, error) { return w.stored, nil }

func (w *world) save(record *Record, replaces uint64, what string) error {
	if record.Version != replaces {
		return errors.New("conflict")
	}
	if err := w.call("%s", what); err != nil {
		return err
	}
	w.serial++
	*record = Record{Version: w.serial}
	return nil
}

func (w *world) SaveState(_ context.Context, s state.State, replaces uint64) (uint64, error) {
	if err := w.save(&w.stored.StateRecord, replaces, fmt.Sprintf("state formed=%v primary=%s", s.Formed, s.Shards[0].Primary)); err != nil {
		return 0, err
	}
	encoded, err := s.Encode()
	if err == nil {
		w.stored.State, err = state.Decode(encoded)
	}
	return w.serial, err
}

func (w *world) SaveInternal(_ context.Context, credentials state.Credentials, checkpoint state.Checkpoint, replaces uint64) (uint64, error) {
	if err := w.save(&w.stored.Internal.Record, replaces, "internal"); err != nil {
		return 0, err
	}
	w.stored.Internal.Credentials, w.stored.Internal.Checkpoint = credentials, checkpoint
	return w.serial, nil
}

func (w *world) SaveConfig(_ context.Context, credentials state.Credentials, bundle *protocol.Bundle, replaces uint64) (uint64, error) {
	what := "bundle"
	if slices.ContainsFunc(bundle.Accounts, func(account protocol.Account) bool { return account.Owner != "" }) {
		what = "bundle with users"
	}
	if err := w.save(&w.stored.Config.Record, replaces, what); err != nil {
		return 0, err
	}
	w.stored.Config.Credentials, w.stored.Config.Bundle = credentials, bundle
	return w.serial, nil
}

func (w *world) SaveRetained(_ context.Context, retained state.Retained, _ []Ref) error {
	w.stored.Retained = retained
	return nil
}

func (w *world) Orphan(_ context.Context, set Ref, _ Desired, _ render.Set) error {
	return w.call("orphan %s", set.Name)
}

func (w *world) LiveStateVersion(context.Context) (uint64, error) {
	err := w.call("read state")
	return w.stored.StateRecord.Version, err
}

func (w *world) Observe(context.Context) Objects {
	objects := w.objects
	objects.Sets, objects.Pods, objects.Claims = slices.Clone(objects.Sets), slices.Clone(objects.Pods), slices.Clone(objects.Claims)
	objects.ServiceIPs = maps.Clone(objects.ServiceIPs)
	return objects
}

func (w *world) CheckNames(context.Context, Desired) []error { return []error{w.call("check names")} }

func (w *world) ApplySupport(_ context.Context, desired Desired, _ time.Time) (errs []error) {
	for ordinal := range desired.Sets[0].Members {
		pod := names.Pod("db-0", ordinal)
		if w.objects.ServiceIPs[pod] != "" {
			continue
		}
		err := w.call("support %s", pod)
		if errs = append(errs, err); err == nil {
			w.objects.ServiceIPs[pod] = fmt.Sprint("10.0.0.", ordinal+1)
			w.objects.Claims = append(w.objects.Claims, Claim{Name: names.Claim(pod), Claim: plan.Claim{UID: types.UID(pod), Bound: true, Created: w.now}})
		}
	}
	return errs
}

func (w *world) ApplyStatefulSet(_ context.Context, desired Desired, set render.Set) error {
	if desired.Spec.Stopped {
		set.Members = 0
	}
	if len(w.objects.Sets) > 0 && w.objects.Sets[0].Replicas == set.Members {
		return nil
	}
	if err := w.call("statefulset of %d", set.Members); err != nil {
		return err
	}
	stamp := set.Shape.Stamp()
	w.objects.Sets = []StatefulSet{{Name: "db-0", UID: "db-0", Replicas: set.Members, Template: stamp, Volumes: plan.VolumesOf(desired.StorageOf(set))}}
	w.objects.Pods = w.objects.Pods[:min(len(w.objects.Pods), set.Members)]
	for ordinal := len(w.objects.Pods); ordinal < set.Members; ordinal++ {
		name := names.Pod("db-0", ordinal)
		w.objects.Pods = append(w.objects.Pods, Pod{Name: name, HasVolume: desired.Spec.Persistent(), Pod: plan.Pod{
			UID: types.UID(name), IP: fmt.Sprint("10.1.0.", ordinal+1), Stamp: stamp, Node: plan.Node{Name: name}, Running: true, HasRun: true, Ready: true,
		}})
		w.reports[name] = &protocol.Report{Member: name, Generation: w.stored.Config.Bundle.Generation, State: protocol.Running, Version: "9.1.2"}
	}
	if record := w.stored.State.Shards[0]; record.Announced != 0 && set.Members > 0 {
		w.lead(record.Primary, record.Term)
	}
	return nil
}

func (w *world) ApplyConnection(context.Context, render.Connection, string) error { return nil }
func (w *world) Surplus(Desired) []Ref                                            { return nil }

func (w *world) Delete(_ context.Context, object Ref) error {
	if err := w.call("delete %s", object.Name); err != nil {
		return err
	}
	w.objects.Sets = slices.DeleteFunc(w.objects.Sets, func(sts StatefulSet) bool { return sts.Name == object.Name })
	w.objects.Claims = slices.DeleteFunc(w.objects.Claims, func(claim Claim) bool { return claim.Name == object.Name })
	return nil
}

type fakePods struct{ *world }

func (p fakePods) Live(_ context.Context, name string) (LivePod, error) {
	if pod := p.pod(name); pod != nil {
		return LivePod{UID: pod.UID, Terminating: pod.Terminating, Grace: 30 * time.Second}, nil
	}
	return LivePod{}, nil
}

func (p fakePods) Delete(_ context.Context, m plan.Member, grace *time.Duration) error {
	return p.call("delete pod %s within %v", m.Name, grace)
}

func (p fakePods) SetRole(_ context.Context, m plan.Member, role api.Role, term int64) error {
	err := p.call("label %s %s", m.Name, role)
	if err == nil {
		p.pod(m.Name).Role, p.pod(m.Name).Term = role, term
	}
	return err
}

func (p fakePods) ClearPromote(_ context.Context, m plan.Member) error {
	return p.call("clear promote %s", m.Name)
}

func (p fakePods) Resize(_ context.Context, m plan.Member, _ plan.Resize) error {
	return p.call("resize %s", m.Name)
}

func (p fakePods) Remount(_ context.Context, m plan.Member, _ int64) error {
	return p.call("remount %s", m.Name)
}

func (w *world) SetFinalizer(_ context.Context, wanted bool) error {
	err := w.call("finalizer %v", wanted)
	if err == nil {
		w.resource.HasFinalizer = wanted
	}
	return err
}

func (w *world) OpenServices(context.Context, Desired) Result {
	if w.objects.ServicesOpen {
		return Result{}
	}
	err := w.call("open")
	w.objects.ServicesOpen = err == nil
	return Failed(err)
}

func (w *world) CloseServices(context.Context, Desired) Result {
	if w.servicesExist && !w.objects.ServicesOpen {
		return Result{}
	}
	err := w.call("close")
	if err == nil {
		w.servicesExist, w.objects.ServicesOpen = true, false
	}
	return Failed(err)
}

func (w *world) AwaitRoutes(context.Context, Desired, []plan.Member) { _ = w.call("await routes") }
func (w *world) RouteTo(_ context.Context, _ Desired, m plan.Member) error {
	return w.call("route to %s", m.Name)
}

func (w *world) WriteStatus(_ context.Context, status Status) error {
	err := w.call("status %s", status.Phase)
	if err == nil {
		w.resource.Status = status
	}
	return err
}

func (w *world) ClearAcceptDataLoss(context.Context) error { return w.call("clear accept-data-loss") }
func (w *world) Event(step plan.Step)                      { _ = w.call("event %s", step.Reason) }
func (w *world) PrimaryChanged(string, time.Duration)      {}
func (w *world) Connect([]agents.Target, protocol.Keys)    {}

func (w *world) Poll(context.Context) map[string]agents.Answer {
	answers := map[string]agents.Answer{}
	for name, report := range w.reports {
		answers[name] = agents.Answer{Report: new(*report)}
	}
	return answers
}

func (w *world) Push(_ context.Context, m plan.Member, bundle *protocol.Bundle) error {
	err := w.call("push %s", m.Name)
	if report := w.reports[m.Name]; err == nil && report != nil {
		report.Generation = bundle.Generation
	}
	return err
}

func (w *world) Order(_ context.Context, m plan.Member, order protocol.Order) error {
	if order.Appoint == nil {
		return w.call("order %s", m.Name)
	}
	err := w.call("promote %s", m.Name)
	if err == nil {
		w.lead(m.Name, order.Appoint.Term)
	}
	return err
}

// lead makes a member the primary, and all that answer its replicas.
func (w *world) lead(primary string, term int64) {
	var replicas []string
	for _, pod := range w.objects.Pods {
		r := w.reports[pod.Name]
		if r == nil {
			continue
		}
		r.Copy, r.Gauges.Offset, r.Open, r.Silence = protocol.Copy{Term: term, Live: true}, 100, true, protocol.Heard
		r.Primary, r.Accepting, r.Linked, r.Following = false, false, true, primary
		if pod.Name != primary {
			replicas = append(replicas, pod.Name)
		}
	}
	r := w.reports[primary]
	r.Primary, r.Accepting, r.Linked, r.Following = true, true, false, ""
	r.Copy.WasPrimary, r.Copy.InSync = true, replicas
}

func (w *world) Check(context.Context, plan.Member, protocol.Check) (protocol.CheckResult, error) {
	return protocol.CheckResult{}, w.call("dry run")
}

func (w *world) Declare(_ context.Context, users []*api.ValkeyUser) (declared []accounts.Declaration, _ Result) {
	for _, user := range users {
		declared = append(declared, accounts.Declaration{User: user, Rules: acl.Rules{Words: []string{"+get"}}, Hashes: []string{"hash"}})
	}
	return declared, Result{}
}

func (w *world) Post(posting accounts.Posting) {
	w.usersAllowed = posting.Users == lifecycle.UsersApplied
}
