package sim

import (
	"context"
	"fmt"
	"strings"
	"time"

	"valkeeper.dev/valkeeper/pkg/internal/agent/effect"
	"valkeeper.dev/valkeeper/pkg/internal/agent/membercore"
	"valkeeper.dev/valkeeper/pkg/internal/agent/sentinelcore"
	"valkeeper.dev/valkeeper/pkg/internal/agent/volume"
	"valkeeper.dev/valkeeper/pkg/plan/election"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

const serverVersion = "9.1.2"

// agent drives a real core against the models, as package loop does in a pod.
type agent struct {
	w         *world
	pod       *pod
	core      effect.Core
	volume    *volume.Volume
	startedAt instant
	// tickAt is when the next Tick is due, or zero.
	tickAt instant
	// told is the last report that differed from the one before it.
	told  *protocol.Report
	links map[string]*link
	calls []failer
	// answered are the servers of the shard whose agents answered its last query.
	answered []answer
}

func startAgent(w *world, p *pod) {
	a := &agent{w: w, pod: p, startedAt: w.now, links: map[string]*link{}}
	p.agent = a
	if p.isSentinel() {
		identity := sentinelcore.Identity{Version: serverVersion}
		identity.Name = p.name
		a.core = sentinelcore.New(identity, p.bundle)
	} else {
		a.volume, _ = volume.Open(p.disk, p.bundle.Persistent) // The model's disk does not fail.
		identity := membercore.Identity{Name: p.name, Version: serverVersion, IPs: []string{p.name}}
		a.core = membercore.New(identity, p.bundle, a.volume.State(), w.timeOn(p.node.host))
	}
	a.step(effect.Tick{})
}

func (a *agent) step(event effect.Event) {
	if a.pod.agent != a {
		return
	}
	now := a.w.timeOn(a.pod.node.host)
	for _, e := range a.core.Step(event, now) {
		if a.pod.agent == a {
			a.perform(e)
		}
	}
	if deadline := a.core.Deadline(); !deadline.IsZero() {
		a.tickIn(deadline.Sub(now))
	}
}

func (a *agent) tickIn(wait time.Duration) {
	at := a.w.now + wait
	if a.tickAt != 0 && a.tickAt <= at {
		return
	}
	a.tickAt = at
	a.w.after(wait, func() {
		if a.tickAt == at {
			a.tickAt = 0
			a.step(effect.Tick{})
		}
	})
}

// send gives the core an event later, since a Step must end before the next begins.
func (a *agent) send(wait time.Duration, event effect.Event) {
	a.w.after(wait, func() { a.step(event) })
}

// resume returns the function that delivers an effect's result.
func resume[Result any](a *agent, wait time.Duration, then func(Result)) func(Result) {
	return func(result Result) { a.send(wait, effect.Complete(then, result)) }
}

// callEach sends the peers one request, through their Services.
func callEach[Body, Response, Result any](
	a *agent, peers []protocol.Member, body Body, timeout time.Duration, then func([]Result), convert func(Response, error) Result,
) {
	gather(len(peers), func(i int, done func(Result)) {
		call(a.w, a.pod.node.host, a.w.kube.pods[peers[i].Name], body, timeout, func(response Response, err error) { done(convert(response, err)) })
	}, resume(a, 0, then))
}

func (a *agent) perform(e effect.Effect) {
	switch e := e.(type) {
	case effect.Respond:
		e()
	case effect.Publish:
		a.publish(e.Report)
	case effect.Log:
		a.w.log(a.pod.name, e.Message, e.Fields)
	case effect.Exit:
		a.pod.containerEnded(e.Err)
	case effect.QueryPeers:
		gather(len(e.Peers), func(i int, done func(election.Member)) {
			name := e.Peers[i].Name
			if a.links[name] == nil {
				a.links[name] = &link{}
			}
			a.links[name].query(a.w, a.pod.node.host, name, done)
		}, func(peers []election.Member) {
			a.noteAnswers(peers)
			resume(a, 0, e.Then)(peers)
		})
	case effect.SendOrder:
		callEach(a, e.Peers, e.Order, e.Timeout, e.Then, func(_ struct{}, err error) error { return err })
	default:
		if a.pod.isSentinel() {
			a.performForSentinel(e)
		} else {
			a.performForMember(e)
		}
	}
}

// answer is a server, and the data that it had when its agent answered.
type answer struct {
	by   *server
	data dataset
}

func (a *agent) noteAnswers(peers []election.Member) {
	if len(peers) == 0 || a.pod.isSentinel() {
		return
	}
	a.answered = nil
	for _, peer := range peers {
		if s := a.w.serverOf(peer.Name); peer.Report != nil && s != nil && s.pod.set == a.pod.set && s.responsive() && !s.loading {
			a.answered = append(a.answered, answer{s, s.data})
			if own := a.pod.server; own != nil && own.linkUp() && own.source.from == s {
				own.metStream = own.stream
			}
		}
	}
}

func (a *agent) publish(report *protocol.Report) {
	changed := !report.SameNews(a.told)
	if changed {
		a.told = report
		a.send(0, effect.Changed{})
		a.pod.setReady(a.isReady(report))
	}
	if changed || report.WantsVouch {
		a.w.operator.watchDelivers(a, report)
	}
}

func (a *agent) isReady(report *protocol.Report) bool {
	if a.pod.isSentinel() {
		return sentinelcore.Ready(report, a.pod.bundle)
	}
	return membercore.Ready(report)
}

// command sends the server a command, and resumes the core with its error or with a timeout, whichever comes first.
func (a *agent) command(timeout time.Duration, then func(error), run func(*server) error) {
	s, result := a.pod.server, &openCall[struct{}]{done: func(_ struct{}, err error) { resume(a, a.w.CommandTime, then)(err) }}
	s.send(timeout, func(err error) {
		if err == nil {
			err = run(s)
		}
		result.fail(err)
	}, func() { result.fail(context.DeadlineExceeded) })
}

func (a *agent) performForMember(e effect.Effect) {
	w, s := a.w, a.pod.server
	switch e := e.(type) {
	case membercore.Poll:
		a.poll(e)
	case membercore.Run:
		a.command(e.Timeout, e.Then, func(s *server) error { return e.Command(s, context.Background()) })
	case membercore.KillScript:
		resume(a, w.CommandTime, e.Then)(s.killScript())
	case membercore.SetGates:
		a.command(e.Timeout, e.Then, func(s *server) error {
			s.setGates(e.Gates, e.DropClients)
			w.oracle.offerWrites(s)
			return nil
		})
	case membercore.Configure:
		a.configure(e)
	case membercore.DropHungClients:
		a.command(time.Minute, e.Then, func(*server) error { return nil })
	case membercore.ReadSlowLog:
		resume(a, 0, e.Then)("")
	case membercore.Export:
		w.after(w.transferTime(true), func() { resume(a, 0, e.Then)(s.export(e.Order.Slots, e.TargetID)) })

	case membercore.Start:
		a.pod.server = startServer(w, a.pod, e.Bundle, e.AOF, func(exit membercore.ServerExited) { a.send(w.CommandTime, exit) })
		resume(a, 0, e.Then)(nil)
	case membercore.Send:
		if s != nil {
			s.signal(e.Signal)
		}
	case membercore.Forward: // Only the server that a connection ends at acknowledges a write.
	case membercore.Inspect:
		resume(a, 0, e.Then)(s.symptoms())
	case membercore.ChangeVolume:
		w.after(w.DiskTime, func() {
			if a.pod.agent == a {
				err := e.Change(a.volume)
				a.step(effect.Complete(e.Then, membercore.VolumeChanged{State: a.volume.State(), Err: err}))
				w.reach(stepRecorded, a.pod)
			}
		})

	case membercore.SendHeartbeats:
		callEach(a, e.Peers, e.Beat, e.Timeout, e.Then, func(ack protocol.HeartbeatAck, _ error) protocol.HeartbeatAck { return ack })
	case membercore.RequestPause:
		call(w, a.pod.node.host, w.kube.pods[e.Primary.Name], e.Request, e.Timeout, func(paused protocol.Paused, err error) {
			resume(a, 0, e.Then)(membercore.PauseResult{Paused: paused, Err: err})
		})
	case membercore.NotifyPeers:
		wait := w.latency
		for _, peer := range e.Peers {
			if p := w.kube.pods[peer.Name]; p != nil && p.agent != nil && w.connects(a.pod.node.host, p.node.host) {
				p.agent.send(w.delay(a.pod.node.host, p.node.host), effect.Changed{})
			} else {
				wait = e.Timeout
			}
		}
		resume(a, wait, e.Then)(nil)
	default:
		panic(fmt.Sprintf("the simulator lacks the effect %T", e))
	}
}

func (a *agent) poll(e membercore.Poll) {
	s, deliver := a.pod.server, resume(a, a.w.CommandTime, e.Then)
	if s == nil {
		deliver(membercore.Polled{Err: errReset})
		return
	}
	s.send(0, func(err error) {
		polled := membercore.Polled{Err: err}
		if err == nil {
			polled.Info = s.info()
		}
		if err == nil && e.Cluster {
			polled.Cluster = s.view()
		}
		deliver(polled)
	}, nil)
}

// configure applies the options that the model has.
func (a *agent) configure(e membercore.Configure) {
	var applied membercore.Configured
	if a.told != nil {
		applied.Generation, applied.SavesOnSchedule = a.told.Generation, a.pod.server.savesOnSchedule
	}
	a.command(e.Timeout, func(err error) {
		applied.Err = err
		e.Then(applied)
	}, func(s *server) error {
		if applied.Generation != e.Bundle.Generation {
			options := membercore.Identity{Name: a.pod.name, Version: serverVersion}.Setup(e.Bundle).Tunable
			schedule, isSet := options["save"]
			s.savesOnSchedule = !isSet || schedule != ""
			s.setAOF(strings.EqualFold(options["appendonly"], "yes"))
			s.setTLS(e.Bundle.TLS != nil)
		}
		applied.Generation, applied.SavesOnSchedule = e.Bundle.Generation, s.savesOnSchedule
		return nil
	})
}

func (a *agent) performForSentinel(e effect.Effect) {
	s, wait := a.pod.sentinel, a.w.CommandTime
	switch e := e.(type) {
	case sentinelcore.Poll:
		polled := sentinelcore.Polled{Err: errReset}
		if s != nil {
			polled = sentinelcore.Polled{Views: s.views(e.Groups)}
		}
		resume(a, wait, e.Then)(polled)
	case sentinelcore.ForceFailover:
		err := errReset
		if s != nil {
			err = s.forceFailover()
		}
		resume(a, wait, e.Then)(err)
	case sentinelcore.Proclaim:
		if s != nil && s.memory != nil {
			s.hear(e.Primary, e.Epoch)
		}
		resume(a, wait, e.Then)(nil)
	case sentinelcore.SetDownAfter:
		err := errReset
		if s != nil {
			s.downAfter, err = e.Silence, nil
		}
		resume(a, wait, e.Then)(err)
	case sentinelcore.SetAccounts:
		resume(a, wait, e.Then)(nil)
	case sentinelcore.Restart:
		a.pod.stopSentinel()
		a.w.after(10*wait, func() {
			if a.pod.agent == a {
				a.pod.sentinel = startSentinel(a.w, a.pod, e.Bundle, e.CarryOver(a.pod.sentinelMemory()))
				resume(a, wait, e.Then)(nil)
			}
		})
	case sentinelcore.Stop:
		a.pod.stopSentinel()
		resume(a, wait, e.Then)(struct{}{})
	default:
		panic(fmt.Sprintf("the simulator lacks the effect %T", e))
	}
}
