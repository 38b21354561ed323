// Package member is the agent of a data member: PID 1 of its container.
//
// The server always starts with its client port closed, so that no client reads from it, no replica copies it and no
// Sentinel promotes it. The agent opens the port once the member is confirmed as the primary or has synced from one.
// Who that may be is decided in pkg/plan/election.
package member

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"time"

	"go.uber.org/zap"

	"valkeeper.dev/valkeeper/pkg/agent/pod"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

// How often the agent looks at its server: at rest, and for a while after anything changed.
const (
	restingTick = 500 * time.Millisecond
	alertTick   = 40 * time.Millisecond
	alertFor    = 6 * time.Second
)

type agent struct {
	pod.Pod
	version  protocol.ServerVersion
	started  time.Time
	password string
	bundles  *pod.Bundles
	peers    pod.Peers
	feed     pod.Feed
	server   *valkey.Conn
	// These hurry the main loop, the lease loop, the word to the witnesses and the watch on memory.
	wake, renew, register, guard pod.Signal
	arrivals                     chan arrival

	// acting lets one step or order change the server at a time, and guards the fields below it. Reports and
	// heartbeats never wait for it, or two agents that ask each other would deadlock.
	acting   sync.Mutex
	process  *pod.Process
	volume   volume
	tuning   tuning
	accounts accounts
	asked    ask
	salvage  bool
	// followedTerm is that of the primary which the server was last pointed at.
	followedTerm int64
	// sweptAt is when the server was last searched for hung clients.
	sweptAt time.Time

	gates gates

	looks pod.Looks

	mu    sync.Mutex
	state state
}

// Run is the life of the container. It returns nil after ctx has ended and the server has shut down, and an error if
// the server died, so that the kubelet counts a restart.
func Run(ctx context.Context, p pod.Pod) error {
	a, err := newAgent(ctx, p)
	if err != nil {
		return err
	}
	// Everything must keep working through a shutdown, which may take a handover.
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	defer end()

	api := pod.NewAPI(a, a.bundles, &a.feed)
	pod.Handle(api, protocol.PathCheck, a.check)
	pod.Handle(api, protocol.PathHeartbeat, a.promise)
	pod.Handle(api, protocol.PathVouch, a.takeVouch)
	pod.Handle(api, protocol.PathYield, a.yield)
	pod.Handle(api, protocol.PathNudge, a.takeNudge)
	pod.HandleStream(api, protocol.PathLoad, protocol.HeaderLoad, a.receive)
	a.publish()
	if err := pod.Serve(ctx, api, a, a.bundles, &a.feed); err != nil {
		return err
	}
	go a.bundles.FollowMount(life)
	go a.keepLease(life)
	go a.keepRegistered(life)
	go a.watchServer(life)
	go a.guardMemory(life)

	err = a.bundles.AwaitSelf(ctx)
	if err == nil {
		err = a.bootOrLoad(ctx)
	}
	if err == nil {
		err = a.supervise(ctx, life)
	}
	if errors.Is(err, context.Canceled) || errors.Is(err, errRestoreRestarted) {
		a.Log.Info("exiting", zap.Error(err))
		return nil
	}
	return err
}

func newAgent(ctx context.Context, p pod.Pod) (*agent, error) {
	a := &agent{
		Pod: p, started: time.Now(), password: rand.Text(), arrivals: make(chan arrival),
		wake: pod.NewSignal(), renew: pod.NewSignal(), register: pod.NewSignal(), guard: pod.NewSignal(),
	}
	var err error
	if a.version, err = p.ServerVersion(ctx); err != nil {
		return nil, err
	}
	if a.bundles, err = pod.LoadBundles(p); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(filepath.Dir(a.socket()), 0o770); err != nil {
		return nil, err
	}
	a.server = valkey.Connect(valkey.Target{
		Network: "unix", Address: a.socket(), Username: protocol.AgentAccount, Password: a.password, Pinned: true,
	})
	// The volume is read before the first report: a peer that saw no copy here might take the role on an older one.
	if a.volume, err = openVolume(p.DataDir, a.bundles.Current().Persistent); err != nil {
		return nil, err
	}
	if err := a.volume.joinRestore(a.bundles.Current().Restore); err != nil {
		return nil, err
	}
	a.state = state{server: protocol.Starting, copy: a.volume.copy(), promisedAt: a.started}
	a.state.restore.Attempt = a.volume.record.Restore
	if a.volume.wasPrimary && a.bundles.Current().Authority != protocol.ByCluster {
		a.state.demotedAt = a.started
	}
	return a, nil
}

func (a *agent) socket() string { return filepath.Join(a.RunDir, protocol.SocketFile) }

// supervise steps until the server dies or ctx ends.
func (a *agent) supervise(ctx, life context.Context) error {
	for timer := time.NewTimer(0); ; {
		select {
		case <-ctx.Done():
			return a.shutDown(life)
		case <-a.process.Done:
			return a.mourn(life)
		case <-a.wake:
		case <-a.bundles.Changed:
		case <-timer.C:
		}
		if a.restoreRestarted() {
			a.process.Kill()
			return errRestoreRestarted
		}
		a.Step(life)
		if s := a.read(); !s.settled(a.bundles.Current(), a.Name) && !s.awaitsFirstPrimary() && time.Since(s.changedAt) < alertFor {
			timer.Reset(a.looks.Pace(alertTick, restingTick))
		} else {
			timer.Reset(restingTick)
		}
	}
}

// Step looks at the server and puts right whatever is not.
func (a *agent) Step(ctx context.Context) {
	a.acting.Lock()
	defer a.acting.Unlock()
	a.step(ctx)
}

const stepLimit = 10 * time.Second

func (a *agent) step(ctx context.Context) {
	// Each command of the step may wait as long as the last did.
	const commandsPerStep = 20
	ctx, cancel := context.WithTimeout(ctx, stepLimit+commandsPerStep*a.read().slowness())
	defer cancel()
	defer a.publish()

	err := a.look(ctx)
	switch s := a.read(); {
	case !s.booted || s.server == protocol.Exited || s.restore.Load == protocol.Loading:
	case errors.Is(err, valkey.ErrLockedOut):
		a.Log.Warn("the agent's account was changed by hand; restarting the server to get it back")
		a.process.Stop()
	case s.wantsResync() && a.canResync(ctx):
		a.Log.Warn("restarting the server to sync it afresh: it skipped commands of its primary")
		a.process.Stop()
	case err == nil && s.server == protocol.Running:
		err := errors.Join(a.revertOptions(ctx), a.configure(ctx), a.keepRole(ctx), a.keepRecord(ctx), a.keepGates(ctx), a.compact(ctx), a.dropHungClients(ctx))
		if err != nil {
			a.Log.Warn("will try again", zap.Error(err))
		}
	}
}

// read returns a copy of the state.
func (a *agent) read() state {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.state
}

// update changes the state and returns a copy of the result.
func (a *agent) update(change func(*state)) state {
	a.mu.Lock()
	defer a.mu.Unlock()
	change(&a.state)
	return a.state
}

// self returns this member's entry in a bundle, and the other members of its shard.
func (a *agent) self(bundle *protocol.Bundle) (self protocol.Member, others []protocol.Member) {
	self, listed := bundle.Member(a.Name)
	if !listed {
		return self, nil
	}
	for _, member := range bundle.Shard(self.Shard) {
		if member.Name != a.Name {
			others = append(others, member)
		}
	}
	return self, others
}
