package follower

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	valkeygo "github.com/valkey-io/valkey-go"

	"valkeeper.dev/valkeeper/pkg/internal/follower/apply"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/slots"
)

func eventually(t *testing.T, what string, check func() error) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
		if err := check(); err == nil {
			return
		} else if time.Now().After(deadline) {
			t.Fatalf("waiting for %s: %v", what, err)
		}
	}
}

// programs returns the real servers that a variable names.
func programs(t *testing.T, variable string) []string {
	t.Helper()
	paths := filepath.SplitList(os.Getenv(variable))
	if len(paths) == 0 && os.Getenv("CI") == "" {
		t.Skip("set " + variable + " to the path of a server")
	}
	return paths
}

type server struct {
	t       *testing.T
	address string
	port    string
	client  valkeygo.Client
	process *os.Process
}

func freePort(t *testing.T) string {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = listener.Close() }()
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
}

func start(t *testing.T, program string, conf ...string) *server {
	t.Helper()
	s := &server{t: t, port: freePort(t)}
	s.address = "127.0.0.1:" + s.port
	conf = append(conf, "bind 127.0.0.1", "port "+s.port, `save ""`, "repl-diskless-sync-delay 0", "repl-backlog-size 32mb")
	if version, _ := exec.CommandContext(t.Context(), program, "--version").Output(); !strings.Contains(string(version), "v=6.") {
		conf = append(conf, "enable-debug-command yes")
	}
	cmd := exec.CommandContext(t.Context(), program, "-")
	cmd.Dir, cmd.Stdin, cmd.Stderr = t.TempDir(), strings.NewReader(strings.Join(conf, "\n")), t.Output()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	s.process = cmd.Process
	t.Cleanup(func() { _ = cmd.Wait() })
	eventually(t, program+" to start", func() (err error) {
		s.client, err = valkeygo.NewClient(valkeygo.ClientOption{InitAddress: []string{s.address}, ForceSingleClient: true, DisableCache: true, PipelineMultiplex: -1})
		return err
	})
	t.Cleanup(s.client.Close)
	return s
}

func (s *server) try(words ...string) valkeygo.ValkeyResult {
	ctx, cancel := context.WithTimeout(s.t.Context(), time.Minute)
	defer cancel()
	return s.client.Do(ctx, s.client.B().Arbitrary(words[0]).Args(words[1:]...).Build())
}

func (s *server) do(words ...string) valkeygo.ValkeyResult {
	s.t.Helper()
	result := s.try(words...)
	if err := result.Error(); err != nil {
		s.t.Fatalf("%.60q: %v", words, err)
	}
	return result
}

func (s *server) says(text string, words ...string) error {
	if reply, err := s.try(words...).ToString(); err != nil || !strings.Contains(reply, text) {
		return fmt.Errorf("%q gives %q, %w", words, reply, err)
	}
	return nil
}

type tap func([]byte)

func (f tap) Write(p []byte) (int, error) {
	f(p)
	return len(p), nil
}

// relay returns an address that leads to a server, and shows what clients send before the server gets it.
func relay(t *testing.T, address string, see tap) string {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	carry := func(to net.Conn, from io.Reader) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			if server, err := new(net.Dialer).DialContext(t.Context(), "tcp", address); err == nil {
				go carry(server, io.TeeReader(client, see))
				go carry(client, server)
			}
		}
	}()
	return listener.Addr().String()
}

// digest has the servers' own checksum of each key.
func digest(servers ...*server) map[string]string {
	sums := map[string]string{}
	for _, s := range servers {
		keys, _ := s.do("KEYS", "*").AsStrSlice()
		for _, key := range keys {
			sum, _ := s.do("DEBUG", "DIGEST-VALUE", key).AsStrSlice()
			sums[key] = sum[0]
		}
	}
	return sums
}

// rig is an instance whose operator has shut clients out, and a follower.
type rig struct {
	t       *testing.T
	members []*server
	target  apply.Target
	bundle  atomic.Pointer[protocol.Bundle]
	board   *Board
	stop    func()
}

func newRig(t *testing.T, shards int, source *server) *rig {
	t.Helper()
	r := &rig{t: t, target: apply.Target{IsCluster: shards > 1, Password: "secret", IsClosed: true}}
	var firstBus string
	for shard := range shards {
		conf, bus := []string{"import-mode yes", "user " + protocol.FollowerAccount + " on >secret ~* &* +@all"}, freePort(t)
		if r.target.IsCluster {
			conf = append(conf, "cluster-enabled yes", "cluster-port "+bus)
		}
		member, owned := start(t, programs(t, "VALKEY_SERVER")[0], conf...), slots.Even(shard, shards)
		r.members = append(r.members, member)
		r.target.Primaries = append(r.target.Primaries, apply.Primary{Name: strconv.Itoa(shard), Address: member.address, Slots: owned, Version: "9.1.0"})
		if !r.target.IsCluster {
			continue
		}
		member.do("CLUSTER", "ADDSLOTSRANGE", strconv.Itoa(owned[0].First), strconv.Itoa(owned[0].Last))
		if shard == 0 {
			firstBus = bus
		} else {
			member.do("CLUSTER", "MEET", "127.0.0.1", r.members[0].port, firstBus)
		}
	}
	for _, member := range r.members {
		if r.target.IsCluster {
			eventually(t, "the cluster to form", func() error { return member.says("cluster_state:ok", "CLUSTER", "INFO") })
		}
	}
	r.bundle.Store(&protocol.Bundle{Access: protocol.Closed, Source: &protocol.Source{Task: protocol.TaskFollow}})
	r.order(func(s *protocol.Source) { s.Upstream = &protocol.Upstream{Addresses: []string{source.address}} })
	r.stop = func() {}
	t.Cleanup(func() { r.stop() })
	return r
}

func (r *rig) Bundle() *protocol.Bundle      { return r.bundle.Load() }
func (r *rig) Target() (apply.Target, error) { return r.target, nil }
func (r *rig) IsAttended() bool              { return true }

func (r *rig) order(change func(*protocol.Source)) {
	next := *r.Bundle()
	next.Generation, next.Source = next.Generation+1, new(*next.Source)
	change(next.Source)
	r.bundle.Store(&next)
}

// restart ends the follower at whatever it is doing, and starts one that knows nothing.
func (r *rig) restart() {
	r.stop()
	ctx, cancel := context.WithCancel(context.Background())
	board, scratch, ended := &Board{Changed: func() {}}, r.t.TempDir(), make(chan struct{})
	go func() {
		defer close(ended)
		Run(ctx, r, board, scratch)
	}()
	r.board, r.stop = board, func() { cancel(); <-ended }
}

func (r *rig) await(what string, holds func(protocol.FollowerReport) bool) (report protocol.FollowerReport) {
	r.t.Helper()
	eventually(r.t, what, func() error {
		if report = r.board.Report(r.Bundle()); !holds(report) {
			return fmt.Errorf("the report is %+v", report)
		}
		return nil
	})
	return report
}

func (r *rig) awaitLinked() {
	r.t.Helper()
	r.await("the copy", func(report protocol.FollowerReport) bool {
		return report.Linked && report.Holding == protocol.HoldsCopy
	})
}

func (r *rig) awaitProblem(cause protocol.FollowerCause, text string) protocol.FollowerError {
	r.t.Helper()
	return r.await(text, func(report protocol.FollowerReport) bool {
		return report.Problem.Cause == cause && strings.Contains(report.Problem.Message, text)
	}).Problem
}

func (r *rig) cutOver() {
	r.t.Helper()
	r.order(func(s *protocol.Source) { s.Cutover = protocol.CutoverSafe })
	r.await("the cutover", func(report protocol.FollowerReport) bool { return report.Holding == protocol.HoldsFinalCopy })
}

func (r *rig) expect(want map[string]string) {
	r.t.Helper()
	got := digest(r.members...)
	both := maps.Clone(want)
	maps.Copy(both, got)
	for key := range both {
		if got[key] != want[key] {
			r.t.Errorf("the key %q has the digest %q, want %q", key, got[key], want[key])
		}
	}
	if len(want) == 0 {
		r.t.Error("an empty digest proves nothing")
	}
}
