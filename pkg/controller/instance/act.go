package instance

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/controller/kube"
	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/plan"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

// orderLimit covers a handover, the longest thing that an agent does before it answers.
const orderLimit = 10 * time.Second

// act stores the plan's state and then takes its steps.
func (p *pass) act(ctx context.Context, planned plan.Plan) error {
	if err := p.saveState(ctx, planned.State); err != nil {
		return err
	}
	p.recheckIn(planned.Recheck)
	p.measurePrimaries(planned.Steps)
	byShard := map[int][]plan.Step{}
	for _, step := range planned.Steps {
		byShard[step.Member.Shard] = append(byShard[step.Member.Shard], step)
	}
	// Steps of different shards run side by side, and this guards what they change in the pass.
	var mu sync.Mutex
	for _, err := range kube.Together(slices.Collect(maps.Values(byShard)), func(steps []plan.Step) error {
		for _, step := range steps {
			if err := p.take(ctx, step, &mu); err != nil {
				return fmt.Errorf("%s: %w", step.Why, err)
			}
			p.tell(step)
		}
		return nil
	}) {
		// An agent that says no knows something that the snapshot did not, which the next one will.
		if _, refused := errors.AsType[*protocol.RefusalError](err); refused {
			p.log.Info("refused", zap.Error(err))
			p.recheckIn(100 * time.Millisecond)
		} else {
			p.fail(err)
		}
	}
	return nil
}

func (p *pass) tell(step plan.Step) {
	p.log.Info(step.Why)
	if step.Reason == "" {
		return
	}
	severity := corev1.EventTypeNormal
	if step.Warning {
		severity = corev1.EventTypeWarning
	}
	p.cluster.Events.Event(p.resource, severity, step.Reason, step.Why)
}

func (p *pass) take(ctx context.Context, step plan.Step, mu *sync.Mutex) error {
	m := step.Member
	switch action := step.Action.(type) {
	case plan.Order:
		return p.order(ctx, m, action)
	case plan.Label:
		return p.patchPod(ctx, m, roleMetadata(m, action.Role))
	case plan.ClearPromote:
		return p.patchPod(ctx, m, kube.Metadata{Annotations: map[string]*string{api.AnnotationPromote: nil}})
	case plan.ClearAcceptDataLoss:
		change := kube.Metadata{ResourceVersion: p.resource.GetResourceVersion(), Annotations: map[string]*string{api.AnnotationAcceptDataLoss: nil}}
		_, err := p.writer.PatchMetadata(ctx, p.subject.kind(), p.key.Namespace, p.key.Name, change)
		return err
	case plan.DeleteClaim:
		return p.writer.Delete(ctx, p.cluster.Claims.Kind, p.key.Namespace, names.Claim(m.Name), m.Claim.UID, nil)
	case plan.DeletePod:
		return p.deletePod(ctx, m, action)
	case plan.StartRestoreJob:
		return p.startRestoreJob(ctx)
	case plan.Resize:
		return p.resize(ctx, m, action, mu)
	}
	return nil
}

// annotationTerm goes with the primary's label, so that a state which is put back can be told from a label that lags.
const annotationTerm = "valkeeper.dev/term"

func roleMetadata(m plan.Member, role api.Role) kube.Metadata {
	var label, term *string
	if role != "" {
		label = new(string(role))
	}
	if role == api.RolePrimary {
		term = new(strconv.FormatInt(m.Report.Copy.Term, 10))
	}
	return kube.Metadata{Labels: map[string]*string{api.LabelRole: label}, Annotations: map[string]*string{annotationTerm: term}}
}

func (p *pass) patchPod(ctx context.Context, m plan.Member, change kube.Metadata) error {
	change.UID = m.Pod.UID
	_, err := p.writer.PatchMetadata(ctx, p.cluster.Pods.Kind, p.key.Namespace, m.Name, change)
	return err
}

func (p *pass) order(ctx context.Context, m plan.Member, order plan.Order) error {
	// Vouching for the old primary stopped only when the state was stored, which was after the snapshot.
	if order.OutlastVouch && time.Since(p.links.LastVouch()) < p.stored.bundle.FailureTimeout {
		return protocol.Refuse("the old primary may still hold a lease")
	}
	agent, err := p.links.To(m.Name)
	if err != nil {
		return err
	}
	limit := callLimit
	if order.Succeed != nil {
		limit = orderLimit
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	defer p.options.AfterOrder()
	return agent.Order(ctx, order.Order)
}

func (p *pass) deletePod(ctx context.Context, m plan.Member, action plan.DeletePod) error {
	var grace *int64
	for _, other := range append([]plan.Member{m}, action.Relying...) {
		live, exists, err := p.cluster.Pods.Live(ctx, p.key.Namespace, other.Name)
		if err != nil {
			return err
		}
		if !exists || live.UID != other.Pod.UID || live.DeletionTimestamp != nil && !action.Force {
			return kube.ErrStale
		}
		if needed := int64(action.Grace.Seconds()); other.Name == m.Name && needed > ptr.Deref(live.Spec.TerminationGracePeriodSeconds, 0) {
			grace = &needed
		}
	}
	if action.Force {
		grace = new(int64(0))
	}
	return p.writer.Delete(ctx, p.cluster.Pods.Kind, p.key.Namespace, m.Name, m.Pod.UID, grace)
}

// awaitRoutes returns once the members' nodes route the client Services, so that a client which sees Ready connects.
func (p *pass) awaitRoutes(ctx context.Context) {
	var routes []protocol.Endpoint
	for _, wanted := range p.instance().ClientServices(true) {
		service, ok := p.cluster.Services.Get(wanted.Namespace, wanted.Name)
		if ok && (wanted.Name != names.Replicas(p.key.Name) || p.stored.state.Accepted.ShardSize() > 1) {
			routes = append(routes, protocol.Endpoint{Host: service.Spec.ClusterIP, Port: int(wanted.Spec.Ports[0].Port)})
		}
	}
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	kube.Together(p.snapshot.Members(), func(m plan.Member) error {
		agent, err := p.links.To(m.Name)
		for i := 0; err == nil && i < len(routes); i++ {
			err = agent.Order(ctx, protocol.Order{AwaitRoute: &routes[i]})
		}
		return err
	})
}
