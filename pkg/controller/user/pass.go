package user

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"valkeeper.dev/valkeeper/pkg/acl"
	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/controller/accounts"
	"valkeeper.dev/valkeeper/pkg/controller/kube"
	"valkeeper.dev/valkeeper/pkg/lifecycle"
	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/render"
)

// pass is one look at one user.
type pass struct {
	*Controller
	*memory
	user    *api.ValkeyUser
	recheck time.Duration
}

// finding is what a pass has to report.
type finding struct {
	event           lifecycle.UserEvent
	reason, message string
}

func waiting(reason, format string, args ...any) finding {
	return finding{lifecycle.UserWaiting, reason, fmt.Sprintf(format, args...)}
}

func fromProblem(problem *accounts.Problem) finding {
	if problem.Reason == api.ReasonSecretMissing {
		return finding{lifecycle.UserWaiting, problem.Reason, problem.Message}
	}
	return finding{lifecycle.UserRefused, problem.Reason, problem.Message}
}

func (p *pass) run(ctx context.Context) error {
	key, _ := kube.InstanceOf(p.user)
	instance, exists := p.cluster.Valkeys.Get(key.Namespace, key.Name)
	posting := p.board.Read(key)
	outcome := posting.Outcomes[p.user.Name]
	held := exists && holds(instance)
	posted := held && posting.Instance == instance.UID && outcome.User == p.user.UID

	if p.user.DeletionTimestamp != nil {
		if held && kube.HasFinalizer(p.user) && (!posted || !outcome.Dropped) {
			return p.report(ctx, finding{lifecycle.UserDeleted, string(api.UserDeleting), "removing the account"})
		}
		return p.release(ctx)
	}
	if !held {
		if err := p.release(ctx); err != nil {
			return err
		}
	}
	declared, err := p.directory.Declare(ctx, p.user, p.cluster.Users.Namesakes(p.user))
	switch {
	case err != nil:
		return err
	case !held && declared.Problem != nil && declared.Problem.Reason != api.ReasonSecretMissing:
		return p.report(ctx, fromProblem(declared.Problem))
	case !exists:
		return p.report(ctx, waiting(api.ReasonInstanceMissing, "waiting for Valkey %s to be created", key.Name))
	case instance.DeletionTimestamp != nil:
		return p.report(ctx, waiting(api.ReasonInstanceMissing, "Valkey %s is being deleted", key.Name))
	case !held:
		return p.report(ctx, waiting(api.ReasonInstanceNotReady, "waiting for all members of Valkey %s to come up", key.Name))
	case declared.Problem != nil:
		p.warnOfSecrets(declared)
		if posted && p.mustRebind(declared, posting.Summary, outcome) {
			if bound, err := p.bind(ctx, posting.Connection, declared.Password); !bound {
				return err
			}
		}
		return p.report(ctx, fromProblem(declared.Problem))
	case !posted:
		return nil // The instance's pass is on its way, and until then the status is as true as it was.
	case posting.Users != lifecycle.UsersApplied:
		return p.report(ctx, waiting(api.ReasonInstanceNotReady, "Valkey %s is stopped", key.Name))
	}
	return p.admit(ctx, declared, posting.Summary, outcome)
}

// admit takes a usable user to Ready. The order is the point: its finalizer, the account, the status, and only then
// its Secrets' finalizers.
func (p *pass) admit(ctx context.Context, declared accounts.Declaration, summary accounts.Summary, outcome accounts.Outcome) error {
	p.warnOfSecrets(declared)
	if !kube.HasFinalizer(p.user) {
		p.forgetRelease()
		return p.writer.SetFinalizer(ctx, p.cluster.Users.Kind, p.user, true)
	}
	if len(declared.Hashes) == 0 {
		_, err := p.bind(ctx, summary.Connection, rand.Text())
		return err
	}

	found, verified := p.judge(declared, summary, outcome)
	if found.reason == api.ReasonApplying && p.withholdsProgress() {
		return nil
	}
	allows := lifecycle.UserAllowed(lifecycle.NextUser(p.user.Status.Phase, found.event))
	if allows.FirstBinding && verified || p.mustRebind(declared, summary, outcome) {
		if bound, err := p.bind(ctx, summary.Connection, declared.Password); !bound {
			return err
		}
	}
	if err := p.report(ctx, found); err != nil || !allows.HoldSecrets {
		return err
	}
	return p.holdSecrets(ctx)
}

// withholdsProgress spares a new user the writes that say how far its account has come, unless that takes long.
func (p *pass) withholdsProgress() bool {
	const patience = 10 * time.Second
	if p.user.Status.Phase != "" {
		return false
	}
	if p.applyingSince.IsZero() {
		p.applyingSince = time.Now()
	}
	p.recheck = patience - time.Since(p.applyingSince)
	return p.recheck > 0
}

// mustRebind reports whether clients read a binding Secret, and the members that answer now take the declared passwords.
// The Secret then follows in any phase, or it would hold a password that they have dropped.
func (p *pass) mustRebind(declared accounts.Declaration, summary accounts.Summary, outcome accounts.Outcome) bool {
	return p.user.Status.Binding != nil && len(declared.Hashes) > 0 && slices.Equal(outcome.Stored.Hashes, declared.Hashes) && summary.Delivered()
}

// judge also reports whether the members that answer have the account exactly as it is declared now.
func (p *pass) judge(declared accounts.Declaration, summary accounts.Summary, outcome accounts.Outcome) (finding, bool) {
	if outcome.Objection != "" && outcome.Generation == p.user.Generation {
		return finding{lifecycle.UserRefused, api.ReasonInvalidRules, "spec.aclRules: " + outcome.Objection}, false
	}
	if outcome.OverLimit && outcome.Generation == p.user.Generation {
		return finding{lifecycle.UserRefused, api.ReasonTooManyUsers, fmt.Sprintf("the accounts of Valkey %s have reached their limit of %d KiB: "+
			"delete other users, shorten spec.aclRules, or use another instance", p.user.Spec.InstanceName, acl.AccountsLimit>>10)}, false
	}
	stored := slices.Equal(outcome.Stored.Rules, declared.Rules.Words) && (outcome.Stored.Anonymous || slices.Equal(outcome.Stored.Hashes, declared.Hashes))
	verified := stored && summary.Delivered()
	// A member that is away gets the account before its first connection, so a restart does not unsettle every user.
	wasReady := p.user.Status.Phase == api.UserReady && p.user.Status.ObservedGeneration == p.user.Generation
	switch {
	case wasReady && (stored || !summary.Paused) || stored && summary.Current == summary.Members:
		return finding{lifecycle.UserVerified, string(api.UserReady), "the account is on every member"}, verified
	case summary.Paused:
		return waiting(api.ReasonInstanceNotReady, "Valkey %s is paused", p.user.Spec.InstanceName), false
	case stored:
		return waiting(api.ReasonApplying, "the account is on %d of %d members", summary.Current, summary.Members), verified
	}
	return waiting(api.ReasonApplying, "applying the account"), false
}

// bind writes the binding Secret. If it cannot, it says why in the status and reports false.
func (p *pass) bind(ctx context.Context, connection render.Connection, password string) (bool, error) {
	owner := render.Owner(kind, p.user.Name, p.user.UID)
	meta := metav1.ObjectMeta{
		Namespace: p.user.Namespace, Name: names.UserBinding(p.user.Name),
		Labels: render.Labels(p.user.Spec.InstanceName), OwnerReferences: []metav1.OwnerReference{owner},
	}
	if len(p.user.Spec.PasswordSecrets) == 0 {
		meta.Annotations = map[string]string{accounts.AnnotationGenerated: "true"}
	}
	err := p.writer.Apply(ctx, p.cluster.Secrets.Kind, connection.Secret(meta, p.user.Username(), password), owner)
	reason := api.ReasonNameConflict
	if kube.IsRefused(err) {
		reason = api.ReasonRefused
	} else if _, taken := errors.AsType[*kube.TakenError](err); !taken {
		return err == nil, err
	}
	p.recheck = kube.RefusalMemory
	return false, p.report(ctx, finding{lifecycle.UserRefused, reason, err.Error()})
}

// report writes the status if it has changed.
func (p *pass) report(ctx context.Context, found finding) error {
	before := p.user.Status.DeepCopy()
	status := &p.user.Status
	status.Phase = lifecycle.NextUser(status.Phase, found.event)
	status.ObservedGeneration, status.Message, status.Binding = p.user.Generation, found.message, nil
	if status.Phase == api.UserReady || before.Binding != nil && kube.HasFinalizer(p.user) {
		status.Binding = &api.Binding{Name: names.UserBinding(p.user.Name)}
	}
	conditions := kube.Conditions{List: &status.Conditions, Generation: p.user.Generation}
	conditions.Set(api.ConditionReady, status.Phase == api.UserReady, found.reason, found.message)
	conditions.Set(api.ConditionStalled, status.Phase == api.UserFailed, found.reason, found.message)
	if equality.Semantic.DeepEqual(before, status) {
		return nil
	}
	if err := p.writer.SaveStatus(ctx, p.cluster.Users.Kind, p.user); err != nil {
		return err
	}
	p.log.Info(found.message, zap.String("resource", p.user.Namespace+"/"+p.user.Name), zap.String("phase", string(status.Phase)))
	if status.Phase == api.UserFailed && before.Message != status.Message {
		p.cluster.Events.Event(p.user, corev1.EventTypeWarning, found.reason, found.message)
	}
	return nil
}
