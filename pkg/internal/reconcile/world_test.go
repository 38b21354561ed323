package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"go.uber.org/zap/zaptest/observer"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/controller/agents"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

var (
	noon       = time.Date(2030, time.January, 1, 12, 0, 0, 0, time.UTC)
	errCrashed = errors.New("the operator has crashed")
	errBroken  = errors.New("the API server has failed")
)

// world is one instance of arch replica, in a Kubernetes that does at once what it is asked, with agents that do likewise.
// pkg/internal/sim has the realistic one.
type world struct {
	t        testing.TB
	env      *Env
	logs     *observer.ObservedLogs
	now      time.Time
	serial   uint64
	resource Resource
	stored   Stored
	objects  Objects
	reports  map[string]*protocol.Report
	// servicesExist is true once the client Services have been made, and usersAllowed once a posting has let users in.
	servicesExist, usersAllowed bool

	// calls are the writes, orders and live reads so far.
	calls []string
	// failing holds the errors of calls that start with a key.
	failing map[string]error
	// crashAfter is the number of calls after which all fail until a restart, or zero.
	crashAfter int
	// slow names a call during which whileSlow happens, and the operator has time to repair.
	slow      string
	whileSlow func()
	meanwhile func()
}

func newWorld(t testing.TB, members int) *world {
	w := &world{t: t, now: noon, reports: map[string]*protocol.Report{}, failing: map[string]error{}}
	w.resource = Resource{Namespace: "shop", Name: "db", UID: "db", Generation: 1, Created: noon}
	w.resource.Spec.ValkeySpec = api.ValkeySpec{Arch: api.ArchReplica, ReplicasPerShard: new(int32(members - 1)), Storage: &api.Storage{}}
	w.resource.Spec.Storage.Size.Set(1 << 30)
	w.objects.ServiceIPs = map[string]string{}
	w.restart()
	return w
}

// readyWorld returns an instance at rest, whose primary is db-0-0.
func readyWorld(t testing.TB, members int) *world {
	w := newWorld(t, members)
	w.settle()
	if w.resource.Status.Phase != api.PhaseReady || w.stored.State.Shards[0].Primary != "db-0-0" {
		t.Fatalf("the instance is %s (%s) after %q", w.resource.Status.Phase, w.resource.Status.Message, w.calls)
	}
	w.calls = nil
	w.logs.TakeAll()
	return w
}

func (w *world) restart() {
	core, logs := observer.New(zapcore.InfoLevel)
	w.crashAfter, w.logs = 0, logs
	w.env = &Env{
		Runtime: w, Store: w, Workloads: w, Pods: fakePods{w}, Effects: w, Reporter: w, Agents: w, Users: w,
		Grantor: agents.NewGrantor(w.now), Cache: NewCache(w.now), Log: zap.New(core), AgentImage: "agent",
	}
}

func (w *world) reconcile() Result { return Run(context.Background(), w.env, w.resource) }

// settle reconciles until nothing has happened for a minute, and restarts the operator if it crashes.
func (w *world) settle() {
	for round, quiet := 0, 0; quiet < 6; round++ {
		if round > 200 {
			w.t.Fatalf("it never comes to rest: %q", w.calls[len(w.calls)-10:])
		}
		before := len(w.calls)
		w.reconcile()
		w.now = w.now.Add(10 * time.Second)
		if w.crashed() {
			w.restart()
		}
		w.runUserController()
		quiet++
		if len(w.calls) > before {
			quiet = 0
		}
	}
}

func (w *world) crashed() bool { return w.crashAfter > 0 && len(w.calls) >= w.crashAfter }

func (w *world) edit(change func(*api.ValkeySpec)) {
	w.resource.Spec.ValkeySpec = *w.resource.Spec.DeepCopy()
	change(&w.resource.Spec.ValkeySpec)
	w.resource.Generation++
}

func (w *world) call(format string, args ...any) error {
	call := fmt.Sprintf(format, args...)
	if w.crashed() {
		return errCrashed
	}
	if w.slow != "" && strings.HasPrefix(call, w.slow) {
		w.slow = ""
		w.whileSlow()
		if w.meanwhile != nil {
			w.meanwhile()
		}
	}
	for prefix, err := range w.failing {
		if strings.HasPrefix(call, prefix) {
			return err
		}
	}
	w.calls = append(w.calls, call)
	return nil
}

func (w *world) indexOf(prefix string) int {
	return slices.IndexFunc(w.calls, func(call string) bool { return strings.HasPrefix(call, prefix) })
}

// wantOrder checks that each call was made, and first made after the one before it.
func (w *world) wantOrder(prefixes ...string) {
	w.t.Helper()
	last := -1
	for _, prefix := range prefixes {
		at := w.indexOf(prefix)
		if at <= last {
			w.t.Fatalf("%q is missing or early; want the order %q in %q", prefix, prefixes, w.calls)
		}
		last = at
	}
}

func (w *world) wantNone(prefixes ...string) {
	w.t.Helper()
	for _, prefix := range prefixes {
		if w.indexOf(prefix) >= 0 {
			w.t.Fatalf("want no %q in %q", prefix, w.calls)
		}
	}
}

func (w *world) pod(name string) *Pod { return findPod(w.objects.Pods, name) }

// silence makes a member's agent stop answering, while the kubelet says that it runs.
func (w *world) silence(name string) {
	delete(w.reports, name)
	for _, report := range w.reports {
		if report.Following == name {
			report.Linked, report.Silence = false, protocol.Silent
		}
	}
}

func (w *world) kill(name string) {
	w.silence(name)
	w.pod(name).Running, w.pod(name).Ready = false, false
}

func (w *world) addUser(name string) {
	user := &api.ValkeyUser{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name)}}
	w.resource.Users = append(w.resource.Users, user)
}

func (w *world) runUserController() {
	for _, user := range w.resource.Users {
		switch held := len(user.Finalizers) > 0; {
		case held && w.resource.Deleting:
			user.Finalizers, w.calls = nil, append(w.calls, "user released")
		case !held && w.usersAllowed && w.resource.HasFinalizer && !w.resource.Deleting:
			user.Finalizers = []string{api.Finalizer}
		}
	}
}
