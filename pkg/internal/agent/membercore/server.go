package membercore

import (
	"errors"
	"time"

	"valkeeper.dev/valkeeper/pkg/internal/agent/effect"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

// commandLimit is how long a command to a server that is not slow may take.
const commandLimit = 10 * time.Second

// server is what the core knows of its server.
type server struct {
	state protocol.ServerState
	// booted is true once it has loaded its files, and terminating once it has been told to exit.
	booted, terminating bool
	// startProblem is why it cannot start, and killedFor why the agent has killed it.
	startProblem, killedFor string

	// The last poll that it answered.
	info       valkey.Info
	cluster    *protocol.ClusterView
	answeredAt time.Time
	// missedPoll is true when the last poll failed, and refusedPoll when the server said that it was busy.
	missedPoll, refusedPoll bool
	// inFlight counts the calls that await its answer.
	inFlight int

	// paused is true from a pause for a handover until the server is known to have resumed.
	paused bool
	// ledUntil is when it last lost the primary role.
	ledUntil time.Time
}

// gone reports whether there is no process to ask.
func (s *server) gone() bool { return s.state == protocol.Failed || s.state == protocol.Exited }

// awaiting counts a call to the server as in flight until its result comes.
func awaiting[Result any](s *server, then func(Result)) func(Result) {
	s.inFlight++
	return func(result Result) {
		s.inFlight--
		then(result)
	}
}

// timeout allows for a slow server, or nothing would ever be done to it. It is enough for a bundle's worth of commands.
func (m *member) timeout() time.Duration {
	const commands = 20
	return commandLimit + commands*m.stall.slowness(m.out.Now)
}

// command returns a task that sends the server a command.
func (m *member) command(command Command) effect.Task {
	return func(done func(error)) { m.commandWithin(m.timeout(), command)(done) }
}

func (m *member) commandWithin(timeout time.Duration, command Command) effect.Task {
	return func(done func(error)) {
		m.out.Emit(Run{Command: command, Timeout: timeout, Then: awaiting(&m.server, done)})
	}
}

// poll refreshes what is known of the server. It waits longer for a slow one, and hardly at all for a frozen one.
func (m *member) poll(done func(error)) {
	const commands = 6 // Those of this poll and of the one before it.
	limit := commands * (slowAfter + m.stall.slowness(m.out.Now))
	if m.stall.frozen() {
		limit = effect.ReportWait
	}
	m.pollWithin(limit)(done)
}

func (m *member) pollWithin(limit time.Duration) effect.Task {
	if m.server.gone() {
		return effect.Nothing
	}
	return func(done func(error)) { m.polls.Await(m.out.Now.Add(limit), done) }
}

func (m *member) emitPoll() {
	m.out.Emit(Poll{Cluster: m.authority.traits().sharded, Then: awaiting(&m.server, func(polled Polled) {
		m.recordPoll(polled)
		m.polls.Finish(m.out.Now, polled.Err)
	})})
}

func (m *member) recordPoll(polled Polled) {
	s := &m.server
	s.refusedPoll = errors.Is(polled.Err, valkey.ErrBusy) || errors.Is(polled.Err, valkey.ErrFull)
	if s.refusedPoll || s.gone() {
		return // A refusal is for the watchdog.
	}
	s.missedPoll = polled.Err != nil
	if s.missedPoll {
		if s.booted && !m.out.Within(unresponsiveAfter(m.bundle), s.answeredAt) {
			s.state = protocol.Unresponsive
		}
		return
	}

	before, info := s.info, polled.Info
	if m.leads() {
		m.writes.observe(before, info)
	}
	m.observeReplication(before, polled)
	s.info, s.cluster, s.answeredAt = info, polled.Cluster, m.out.Now
	if s.cluster != nil {
		s.cluster.Self.Client = m.clientEndpoint(m.self, m.bundle)
		m.observeIsolation()
	}
	if m.linked() {
		receives := !before.LinkUp || info.Offset > before.Offset
		m.replica.linkedAt = m.out.Now
		m.replica.leftBehind = m.replica.leftBehind && !receives
	}
	s.booted = s.booted || !info.Loading
	s.state = protocol.Running
	if info.Loading {
		s.state = protocol.Starting
	}
}
