package sim

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"valkeeper.dev/valkeeper/pkg/internal/agent/membercore"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

// Each scenario runs on the model of a server and on valkey-server, and both must do as it says. A server starts as the agent
// starts it: as a replica of nowhere. "is" waits for a description, and "stays" checks that it lasts.
var scenarios = map[string]string{
	"a replica copies its primary, and then its writes": `
		a starts; a leads; a writes; b starts; b follows a; b is linked 1 full
		a writes; b is linked 2 full; b refuses`,
	"a primary that comes back empty empties its replica": `
		a starts; a leads; a writes; b starts; b follows a; b is linked 1 full
		a dies; b is unlinked 1 full; a starts; b stays unlinked 1 full; a leads; b is linked 0 full full`,
	"an old primary without writes of its own resumes": `
		a starts; a leads; a writes; b starts; b follows a; b is linked 1 full
		a pauses; b leads; b writes; a follows b; a resumes; a is linked 2`,
	"an old primary loses the writes that its successor lacks": `
		a starts; a leads; a writes; b starts; b follows a; b is linked 1 full
		b leads; a writes; a writes; b writes; a follows b; a is linked 2 full`,
	"a replica resumes from a primary that has taken a new ID": `
		a starts; a leads; a writes; b starts; b follows a; b is linked 1 full
		a follows nowhere; a leads; a writes; b is linked 2 full`,
	"a paused replica keeps its link and applies nothing": `
		a starts; a leads; a writes; b starts; b follows a; b is linked 1 full
		b pauses; a writes; b stays linked 1 full; b resumes; b is linked 2 full`,
	"a replica resumes from its snapshot": `
		a starts; a leads; a writes; b starts; b follows a; b is linked 1 full
		a writes; b is linked 2 full; b saves; b dies; a writes; b starts; b is unlinked 2 full; b follows a; b is linked 3 full`,
	"a crash loses the writes since the snapshot": `
		a starts; a leads; a writes; a saves; a writes; a dies; a starts; a is unlinked 1`,
	"an append-only file has every write, and no place in the stream": `
		a starts; a leads; b starts logging; b leads; b writes; b writes; b dies; b starts logging; b is unlinked 2
		b follows a; b is linked 0 full`,
}

// bench is a set of servers, real or modelled.
type bench interface {
	start(name string, aof bool)
	kill(name string)
	server(name string) membercore.Server
	endpoint(name string) protocol.Endpoint
	write(name string) (acknowledged bool)
	// info fails while a real server starts.
	info(name string) (valkey.Info, error)
	// fullSyncs counts those that the server has begun as a replica, in all its runs.
	fullSyncs(name string) int
	wait(time.Duration)
}

func describeServer(b bench, name string) string {
	info, err := b.info(name)
	state := "unlinked"
	switch {
	case err != nil || info.Loading || info.Saving:
		return "occupied"
	case info.Primary:
		state = "primary"
	case info.LinkUp:
		state = "linked"
	}
	return fmt.Sprint(state, " ", info.Keys, strings.Repeat(" full", b.fullSyncs(name)))
}

func await(b bench, name string, wanted func(string) bool) error {
	for range 1000 {
		if wanted(describeServer(b, name)) {
			return nil
		}
		b.wait(20 * time.Millisecond)
	}
	return fmt.Errorf("it is %s", describeServer(b, name))
}

func takeStep(ctx context.Context, b bench, name, verb, rest string) error {
	isIdle := func(is string) bool { return is != "occupied" }
	switch verb {
	case "starts":
		b.start(name, rest == "logging")
		return await(b, name, isIdle)
	case "dies":
		b.kill(name)
	case "leads":
		return b.server(name).Lead(ctx)
	case "follows":
		if rest == "nowhere" {
			return b.server(name).Follow(ctx, membercore.Nowhere)
		}
		return b.server(name).Follow(ctx, b.endpoint(rest))
	case "pauses":
		return b.server(name).PauseWrites(ctx, time.Minute)
	case "resumes":
		return b.server(name).ResumeWrites(ctx)
	case "saves":
		if err := b.server(name).Save(ctx); err != nil {
			return err
		}
		return await(b, name, isIdle)
	case "writes", "refuses":
		if acknowledged := b.write(name); acknowledged != (verb == "writes") {
			return fmt.Errorf("acknowledged is %t", acknowledged)
		}
	case "is":
		return await(b, name, func(is string) bool { return is == rest })
	case "stays":
		b.wait(redial + redial/2)
		if is := describeServer(b, name); is != rest {
			return fmt.Errorf("it is %s", is)
		}
	default:
		return fmt.Errorf("no step is called %q", verb)
	}
	return nil
}

func TestModelDoesAsValkeyDoes(t *testing.T) {
	for kind, newBench := range map[string]func(*testing.T) bench{"model": newModelBench, "valkey-server": newRealBench} {
		for name, script := range scenarios {
			t.Run(kind+"/"+name, func(t *testing.T) {
				t.Parallel()
				b := newBench(t)
				for step := range strings.FieldsFuncSeq(script, func(r rune) bool { return r == ';' || r == '\n' }) {
					words := strings.Fields(step)
					if err := takeStep(t.Context(), b, words[0], words[1], strings.Join(words[2:], " ")); err != nil {
						t.Fatalf("%s: %v", words, err)
					}
				}
			})
		}
	}
}

type modelBench struct {
	w      *world
	lines  []string
	writes int
}

func newModelBench(*testing.T) bench {
	b := &modelBench{}
	setting := Setting{Storage: Snapshots, Nodes: 1, Latency: time.Millisecond, Transfer: 100 * time.Millisecond}
	b.w = newWorld(History{Setting: setting}, &b.lines)
	b.w.kube.resource.Spec, b.w.oracle.stopped = setting.spec(), true
	return b
}

func (b *modelBench) start(name string, aof bool) {
	k := b.w.kube
	if k.pods[name] == nil {
		k.pods[name] = &pod{w: b.w, name: name, set: &statefulSet{}, agent: &agent{}, node: k.nodes[0], disk: k.newDisk(name)}
	}
	p := k.pods[name]
	p.server = startServer(b.w, p, &protocol.Bundle{Authority: protocol.ByOperator}, aof, func(membercore.ServerExited) {})
	p.server.setGates(membercore.Gates{Open: true}, false)
}

func (b *modelBench) kill(name string) { b.w.serverOf(name).end(byFault, membercore.StartFailure{}) }

func (b *modelBench) server(name string) membercore.Server { return b.w.serverOf(name) }

func (b *modelBench) endpoint(name string) protocol.Endpoint { return endpointOf(name) }

func (b *modelBench) write(name string) bool {
	s := b.w.serverOf(name)
	if !s.acknowledges(0) {
		return false
	}
	b.writes++
	s.propagate(command{id: b.writes})
	return true
}

func (b *modelBench) info(name string) (valkey.Info, error) { return b.w.serverOf(name).info(), nil }

func (b *modelBench) fullSyncs(name string) int {
	return strings.Count(strings.Join(b.lines, "\n"), fmt.Sprintf("  %-12s begins a full sync", name))
}

func (b *modelBench) wait(d time.Duration) { b.w.sleep(d) }

type realBench struct {
	t       *testing.T
	binary  string
	servers map[string]*realServer
	writes  int
}

var lastHost atomic.Int32

type realServer struct {
	dir     string
	at      protocol.Endpoint
	process *exec.Cmd
	conn    *valkey.Conn
}

func newRealBench(t *testing.T) bench {
	binary := os.Getenv("VALKEY_SERVER")
	if binary == "" && os.Getenv("CI") == "" {
		t.Skip("set VALKEY_SERVER to the path of a valkey-server")
	}
	return &realBench{t: t, binary: binary, servers: map[string]*realServer{}}
}

func (b *realBench) must(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
}

func (s *realServer) address() string { return net.JoinHostPort(s.at.Host, strconv.Itoa(s.at.Port)) }

func (b *realBench) start(name string, aof bool) {
	s := b.servers[name]
	if s == nil {
		// Each server has a loopback address to itself, so no other program takes its port while it is down.
		s = &realServer{dir: b.t.TempDir(), at: protocol.Endpoint{Host: fmt.Sprintf("127.77.%d.%d", os.Getpid()%250, lastHost.Add(1)), Port: 16379}}
		s.conn = valkey.Connect(valkey.Target{Network: "tcp", Address: s.address()})
		b.servers[name] = s
		b.t.Cleanup(func() { b.kill(name) })
	}
	appendOnly := map[bool]string{true: "yes", false: "no"}[aof]
	s.process = exec.CommandContext(b.t.Context(), b.binary,
		"--bind", s.at.Host, "--port", strconv.Itoa(s.at.Port), "--protected-mode", "no", "--dir", s.dir, "--logfile", "log",
		// Under everysec, a server whose disk is still busy with an fsync acknowledges writes that it has yet to append.
		"--save", "", "--appendonly", appendOnly, "--appendfsync", "no",
		"--repl-diskless-sync-delay", "0", "--repl-ping-replica-period", "3600",
		"--replicaof", membercore.Nowhere.Host, strconv.Itoa(membercore.Nowhere.Port))
	b.must(s.process.Start())
}

func (b *realBench) kill(name string) {
	s := b.servers[name]
	_, _ = s.process.Process.Kill(), s.process.Wait() // It may have ended before.
	s.conn.Close()
}

func (b *realBench) server(name string) membercore.Server { return b.servers[name].conn }

func (b *realBench) endpoint(name string) protocol.Endpoint { return b.servers[name].at }

func (b *realBench) write(name string) bool {
	conn, err := new(net.Dialer).DialContext(b.t.Context(), "tcp", b.servers[name].address())
	b.must(err)
	defer func() { _ = conn.Close() }()
	b.writes++
	_, err = fmt.Fprintf(conn, "SET %d 1\r\n", b.writes)
	b.must(err)
	reply, err := bufio.NewReader(conn).ReadString('\n')
	b.must(err)
	return reply == "+OK\r\n"
}

func (b *realBench) info(name string) (valkey.Info, error) {
	return b.servers[name].conn.Info(b.t.Context())
}

func (b *realBench) fullSyncs(name string) int {
	log, err := os.ReadFile(b.servers[name].dir + "/log")
	b.must(err)
	return strings.Count(string(log), "Full resync from")
}

func (b *realBench) wait(d time.Duration) { time.Sleep(d) }
