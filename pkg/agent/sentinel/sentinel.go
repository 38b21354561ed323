// Package sentinel is the agent of a Sentinel: PID 1 of its container.
//
// Sentinel has no CONFIG command and never forgets a peer by itself, so the agent has one way to change anything: it
// writes a new configuration that carries over the Sentinel's votes and choices, and restarts the process, which takes
// milliseconds.
package sentinel

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"valkeeper.dev/valkeeper/pkg/agent/pod"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

const (
	restingTick       = 500 * time.Millisecond
	alertTick         = 100 * time.Millisecond
	alertFor          = 6 * time.Second
	unresponsiveAfter = 2 * time.Second
	strangersFor      = 2 * time.Second
	startLimit        = 10 * time.Second
	// doubtFor is how long a Sentinel has to learn of a new primary from its peers before the agent tells it.
	doubtFor = 700 * time.Millisecond
)

type agent struct {
	pod.Pod
	version  protocol.ServerVersion
	password string
	bundles  *pod.Bundles
	peers    pod.Peers
	feed     pod.Feed
	server   *valkey.Conn
	died     chan error
	looks    pod.Looks
	patience patience

	// acting lets one step or order change the Sentinel at a time, and guards the fields below it.
	acting  sync.Mutex
	process *pod.Process
	// running is the process's configuration, less what it remembers.
	running []byte
	// certificate is the one that the process serves.
	certificate string
	// groups are those that the process was started with.
	groups []protocol.Group
	doubts map[string]time.Time
	// strangersSince is when the Sentinel began to list replicas that are no members.
	strangersSince time.Time
	links          linkCheck
	cleanups       cleanups

	mu        sync.Mutex
	applied   int64
	stopping  bool
	changedAt time.Time
	views     []protocol.GroupView
	viewedAt  time.Time
	// writers holds, by group, the latest word of a primary.
	writers map[string]protocol.Writer
}

// Run is the life of the container. It returns an error if the Sentinel died, so that the kubelet counts a restart.
func Run(ctx context.Context, p pod.Pod) error {
	a := &agent{Pod: p, password: rand.Text(), died: make(chan error, 1), doubts: map[string]time.Time{}, writers: map[string]protocol.Writer{}}
	var err error
	if a.version, err = p.ServerVersion(ctx); err != nil {
		return err
	}
	if a.bundles, err = pod.LoadBundles(p); err != nil {
		return err
	}
	a.server = valkey.Connect(valkey.Target{Network: "unix", Address: a.socket(), Username: protocol.AgentAccount, Password: a.password})
	if err := pod.Serve(ctx, pod.NewAPI(a, a.bundles, &a.feed), a, a.bundles, &a.feed); err != nil {
		return err
	}
	go a.bundles.FollowMount(ctx)

	for timer := time.NewTimer(0); ; {
		select {
		case <-ctx.Done():
			a.shutDown(context.WithoutCancel(ctx))
			return nil
		case err := <-a.died:
			return err
		case <-a.bundles.Changed:
		case <-timer.C:
		}
		a.Step(ctx)
		timer.Reset(a.tick())
	}
}

func (a *agent) tick() time.Duration {
	a.mu.Lock()
	defer a.mu.Unlock()
	if time.Since(a.changedAt) < alertFor || a.patience.active() {
		return alertTick
	}
	return restingTick
}

func (a *agent) socket() string   { return filepath.Join(a.RunDir, "sentinel.sock") }
func (a *agent) confPath() string { return filepath.Join(a.RunDir, "sentinel.conf") }

// shutDown lets a failover that this Sentinel leads reach its promotion first.
func (a *agent) shutDown(ctx context.Context) {
	a.mu.Lock()
	a.stopping = true
	a.mu.Unlock()
	for deadline := time.Now().Add(3 * time.Second); failingOver(a.Report(ctx)) && time.Now().Before(deadline); {
		time.Sleep(alertTick)
	}
	a.acting.Lock() // Never unlocked: nothing may start the process again.
	if a.process != nil {
		a.process.Stop()
	}
}

func failingOver(report *protocol.Report) bool {
	return slices.ContainsFunc(report.Groups, func(view protocol.GroupView) bool { return view.FailingOver })
}

// Report implements pod.Service.
func (a *agent) Report(ctx context.Context) *protocol.Report {
	_ = a.looks.Take(ctx, a.look) // A failure shows in the age of what is known.
	a.mu.Lock()
	defer a.mu.Unlock()
	report := &protocol.Report{Member: a.Name, Generation: a.applied, Version: a.version, Stopping: a.stopping, State: protocol.Running}
	// One slow answer changes nothing but the age of what is known, which a lease takes into account.
	switch age := time.Since(a.viewedAt); {
	case a.applied == 0:
		report.State = protocol.Starting
	case age > unresponsiveAfter:
		report.State = protocol.Unresponsive
	default:
		for _, view := range a.views {
			view.LastPong += age
			view.LastPong = a.patience.lastHeard(view)
			view.Writer = a.writers[view.Name]
			report.Groups = append(report.Groups, view)
		}
	}
	report.Open = report.State == protocol.Running
	if a.feed.Publish(report) {
		a.changedAt = time.Now()
	}
	return report
}

func (a *agent) look(ctx context.Context) error {
	began := time.Now()
	var views []protocol.GroupView
	for _, group := range a.bundles.Current().Groups {
		view, watched, err := a.server.Watched(ctx, group)
		if err != nil {
			return err
		} else if watched {
			views = append(views, view)
		}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.views, a.viewedAt = views, began
	return nil
}

// Ready implements pod.Service.
func (a *agent) Ready(report *protocol.Report) bool {
	return report.Open && (len(report.Groups) > 0 || len(a.bundles.Current().Groups) == 0)
}

// Order implements pod.Service.
func (a *agent) Order(ctx context.Context, order protocol.Order) error {
	if order.Register != nil {
		return a.register(ctx, *order.Register)
	}
	if order.FailOver == nil {
		return protocol.Refuse("a Sentinel does not know the order")
	}
	defer a.Report(ctx)
	if view, _ := a.Report(ctx).Group(order.FailOver.Group); view.Primary != order.FailOver.From {
		return protocol.Refuse("the primary is now %q", view.Primary)
	}
	if err := a.server.ForceFailover(ctx, order.FailOver.Group); !errors.Is(err, valkey.ErrInProgress) {
		return err
	}
	return nil
}

func (a *agent) register(ctx context.Context, order protocol.Register) error {
	a.mu.Lock()
	if order.Writer.Compare(a.writers[order.Group]) > 0 {
		a.writers[order.Group] = order.Writer
	}
	isLatest := a.writers[order.Group].Term == order.Writer.Term
	isNamed := slices.ContainsFunc(a.views, func(view protocol.GroupView) bool {
		return view.Name == order.Group && view.Primary == order.Writer.Primary
	})
	a.mu.Unlock()
	if !order.Busy || !isLatest || !isNamed {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, alertTick*2)
	defer cancel()
	return a.patience.extend(ctx, a.server, order.Group, order.Writer.Primary)
}

func (a *agent) expirePatience(ctx context.Context, bundle *protocol.Bundle) {
	ctx, cancel := context.WithTimeout(ctx, alertTick*2)
	defer cancel()
	a.patience.expire(ctx, a.server, bundle.Groups)
}

// Step implements pod.Service.
func (a *agent) Step(ctx context.Context) {
	a.acting.Lock()
	defer a.acting.Unlock()
	bundle := a.bundles.Current()
	self, listed := bundle.Member(a.Name)
	a.expirePatience(ctx, bundle)
	report := a.Report(ctx)
	if !listed || report.Stopping || report.State == protocol.Unresponsive || failingOver(report) {
		return
	}
	if report.Generation != bundle.Generation {
		if err := a.WriteTLS(bundle.TLS); err != nil {
			a.die(err)
			return
		}
	}
	lessons := a.lessons(ctx, bundle, report)
	cleanup := (a.hasStrangers(report) || a.hasStuckLink(ctx, bundle, report)) && a.cleanups.admit(time.Now(), bundle.Groups)
	if wanted := a.confFile(bundle, self, nil); len(lessons) > 0 || cleanup || !bytes.Equal(wanted, a.running) {
		if err := a.restart(ctx, bundle, self, lessons); err != nil {
			a.die(err)
			return
		}
		a.patience.reset()
		a.running, a.groups, a.strangersSince, a.links = wanted, bundle.Groups, time.Time{}, linkCheck{}
	} else if report.Generation == bundle.Generation || !a.serves(ctx, bundle.TLS) {
		return
	}
	if bundle.TLS != nil {
		a.certificate = bundle.TLS.Certificate
	}
	a.mu.Lock()
	a.applied = bundle.Generation
	a.mu.Unlock()
	a.Report(ctx)
}

// serves reports whether the running Sentinel has the certificate. It takes up to a second to notice a new one.
func (a *agent) serves(ctx context.Context, material *protocol.TLS) bool {
	if material == nil || material.Certificate == a.certificate {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	return pod.ConfirmCertificate(ctx, material, protocol.SentinelPort) == nil
}

// hasStrangers reports whether the Sentinel has long listed a replica that is no member. That may be a member under
// an address it once had, which the Sentinel would one day tell to replicate from itself.
func (a *agent) hasStrangers(report *protocol.Report) bool {
	if !slices.ContainsFunc(report.Groups, func(view protocol.GroupView) bool { return view.Strangers > 0 }) {
		a.strangersSince = time.Time{}
		return false
	}
	if a.strangersSince.IsZero() {
		a.strangersSince = time.Now()
	}
	return time.Since(a.strangersSince) > strangersFor
}

// lessons returns, by group, the primaries that the Sentinel has to be told of.
func (a *agent) lessons(ctx context.Context, bundle *protocol.Bundle, report *protocol.Report) map[string]valkey.GroupMemory {
	lessons := map[string]valkey.GroupMemory{}
	others := slices.DeleteFunc(slices.Clone(bundle.Sentinels), func(m protocol.Member) bool { return m.Name == a.Name })
	for _, group := range bundle.Groups {
		own, watched := report.Group(group.Name)
		if a.process == nil || watched && own.Healthy && own.Primary != "" {
			delete(a.doubts, group.Name)
			continue
		}
		shard := a.peers.Survey(ctx, group.Members, group.Keys)
		peers := a.peers.AskSentinels(ctx, others, bundle.Keys, group.Name)
		lesson, ok := peers.Seed(shard)
		if watched {
			if lesson, ok = peers.Correction(own, shard); !ok {
				delete(a.doubts, group.Name)
			} else if _, doubted := a.doubts[group.Name]; !doubted {
				a.doubts[group.Name] = time.Now()
			}
			ok = ok && time.Since(a.doubts[group.Name]) > doubtFor
		}
		if primary, isMember := protocol.Find(group.Members, lesson.Primary); ok && isMember {
			a.Log.Info("telling the Sentinel who the primary is", zap.String("group", group.Name), zap.String("primary", primary.Name))
			lessons[group.Name] = valkey.GroupMemory{Primary: primary.Endpoint, ConfigEpoch: lesson.Epoch}
			delete(a.doubts, group.Name)
		}
	}
	return lessons
}

func (a *agent) restart(ctx context.Context, bundle *protocol.Bundle, self protocol.Member, lessons map[string]valkey.GroupMemory) error {
	if old := a.process; old != nil {
		a.process = nil
		old.Kill() // It writes each vote and choice to its file before it acts on it.
	}
	conf, err := os.ReadFile(a.confPath())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	memory := valkey.ParseSentinelMemory(string(conf))
	followMoves(memory, a.groups, bundle.Groups)
	for name, lesson := range lessons {
		lesson.LeaderEpoch = memory.Groups[name].LeaderEpoch
		memory.Groups[name], memory.CurrentEpoch = lesson, max(memory.CurrentEpoch, lesson.ConfigEpoch)
	}
	if err := pod.WriteFile(a.confPath(), a.confFile(bundle, self, &memory)); err != nil {
		return err
	}
	if a.process, err = a.Start(os.Stdout, a.confPath(), "--sentinel"); err != nil {
		return err
	}
	go a.outlive(a.process)

	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), startLimit)
	defer cancel()
	for a.server.Quicken(ctx) != nil {
		select {
		case <-ctx.Done():
			return errors.New("the Sentinel does not answer")
		case <-a.process.Done:
			return fmt.Errorf("the Sentinel cannot start: %s", valkey.Complaint(a.process.Output()))
		case <-time.After(5 * time.Millisecond):
		}
	}
	return nil
}

// outlive ends the agent if the process ends other than by a restart.
func (a *agent) outlive(process *pod.Process) {
	<-process.Done
	a.acting.Lock()
	defer a.acting.Unlock()
	if a.process == process {
		a.die(fmt.Errorf("the Sentinel ended: %s", process.Outcome()))
	}
}

func (a *agent) die(err error) {
	select {
	case a.died <- err:
	default:
	}
}
