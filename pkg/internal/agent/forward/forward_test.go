package forward

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"

	"valkeeper.dev/valkeeper/pkg/protocol"
)

const podIP, primaryIP = "127.0.0.2", "127.0.0.3"

// scene has a forwarder between a caller and two servers, which hand over each connection that they get.
type scene struct {
	*Forwarder
	t            *testing.T
	route        Route
	port         string
	own, primary chan net.Conn
}

func newScene(t *testing.T, secure bool) *scene {
	s := &scene{Forwarder: New([]string{podIP}, zap.NewNop()), t: t, port: "0"}
	serve := func(ip string) chan net.Conn {
		listener, err := net.Listen("tcp", ip+":"+s.port)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = listener.Close() })
		_, s.port, _ = net.SplitHostPort(listener.Addr().String())
		accepted := make(chan net.Conn, 1)
		go func() {
			if conn, err := listener.Accept(); err == nil {
				_ = conn.SetDeadline(time.Now().Add(time.Minute))
				accepted <- conn
			}
		}()
		return accepted
	}
	s.own, s.primary = serve(Loopback), serve(primaryIP)
	port, _ := strconv.Atoi(s.port)
	s.route = Route{Ports: protocol.Ports{Plain: port}, Primary: primaryIP, Pod: "cache-0-0", Host: "lb.test"}
	if secure {
		s.route.Ports = protocol.Ports{TLS: port}
	}
	s.Set(s.route)
	t.Cleanup(s.Close)
	return s
}

func (s *scene) call(text string) net.Conn {
	conn, err := net.Dial("tcp", podIP+":"+s.port)
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	_, _ = io.WriteString(conn, text)
	return conn
}

func (s *scene) arrival() (conn net.Conn, atPrimary bool) {
	select {
	case conn = <-s.own:
	case conn = <-s.primary:
		atPrimary = true
	case <-time.After(time.Minute):
		s.t.Fatal("the connection went nowhere")
	}
	s.t.Cleanup(func() { _ = conn.Close() })
	return conn, atPrimary
}

func (s *scene) expect(conn net.Conn, want string) {
	s.t.Helper()
	got := make([]byte, len(want))
	if _, err := io.ReadFull(conn, got); err != nil || string(got) != want {
		s.t.Fatalf("read %.80q, %v; want %.80q", got, err, want)
	}
}

func (s *scene) expectEnd(conn net.Conn) {
	s.t.Helper()
	if rest, err := io.ReadAll(conn); len(rest) > 0 || os.IsTimeout(err) {
		s.t.Fatalf("read %q, %v; want the end", rest, err)
	}
}

func command(words ...string) string {
	text := fmt.Sprintf("*%d\r\n", len(words))
	for _, word := range words {
		text += fmt.Sprintf("$%d\r\n%s\r\n", len(word), word)
	}
	return text
}

func TestOnlyClientsReachThePrimary(t *testing.T) {
	for text, isClient := range map[string]bool{
		command("AUTH", "app", "secret") + command("SET", "k", "v"):          true,
		command("AUTH", "valkeeper-is-the-password"):                         true,
		command("AUTH", strings.Repeat("u", 100), "secret"):                  true,
		command("hello", "3", "auth", "default", "secret"):                   true,
		command("SET", "k", strings.Repeat("v", 20_000)):                     true,
		command("PING") + command("PING") + command("AUTH", "app", "secret"): true,
		"AUTH secret\r\n": true,
		command("AUTH", protocol.SentinelAccount, strings.Repeat("p", 100)):        false,
		command("HELLO", "3", "AUTH", protocol.BackupAccount, "p", "SETNAME", "n"): false,
	} {
		s := newScene(t, false)
		caller := s.call(text)
		server, atPrimary := s.arrival()
		if atPrimary != isClient {
			t.Errorf("%.80q reaches the primary: %v", text, atPrimary)
		}
		s.expect(server, text)
		_, _ = io.WriteString(server, "+OK\r\n")
		s.expect(caller, "+OK\r\n")
		_ = server.Close()
	}
}

func TestReplicaIsCutOffWhenItLogsIn(t *testing.T) {
	s := newScene(t, false)
	s.call(command("PING") + command("AUTH", protocol.ReplicationAccount, "secret") + command("PSYNC", "?", "-1"))
	server, _ := s.arrival()
	s.expect(server, command("PING"))
	s.expectEnd(server)
}

func TestTLSGoesByTheNameThatIsCalled(t *testing.T) {
	for name, isClient := range map[string]bool{"cache.shop.svc": true, "cache": true, "": false, "cache-0-0.shop.svc": false, "lb.test": false} {
		s := newScene(t, true)
		caller := tls.Client(s.call(""), &tls.Config{ServerName: name, InsecureSkipVerify: true})
		go func() { _ = caller.Handshake() }()
		server, atPrimary := s.arrival()
		if first, _ := bufio.NewReader(server).ReadByte(); atPrimary != isClient || first != 22 {
			t.Errorf("a call of %q reaches the primary: %v, and starts with %d", name, atPrimary, first)
		}
		_ = server.Close()
	}
}

func TestClientWaitsForTheSuccessor(t *testing.T) {
	s := newScene(t, false)
	waiting := s.route
	waiting.Primary = ""
	s.Set(waiting)
	s.call(command("GET", "k"))
	select {
	case <-s.primary:
		t.Fatal("it went to a member that is no longer known as the primary")
	case <-time.After(100 * time.Millisecond):
	}
	s.Set(s.route)
	server, _ := s.arrival()
	s.expect(server, command("GET", "k"))
}

func TestRequestThatWasPassedOnIsAnsweredAfterTheEnd(t *testing.T) {
	s := newScene(t, false)
	caller := s.call(command("INCR", "k"))
	server, _ := s.arrival()
	s.expect(server, command("INCR", "k"))
	s.Set(Route{})
	// A real server would drop its reply if it saw the end now.
	_ = server.SetReadDeadline(time.Now().Add(2 * quietTime))
	if _, err := server.Read(make([]byte, 1)); !os.IsTimeout(err) {
		t.Fatalf("while it owes a reply the server reads %v", err)
	}
	_, _ = io.WriteString(caller, command("INCR", "late"))
	reply := strings.Repeat("x", 8*bufferSize)
	_, _ = io.WriteString(server, reply)
	s.expect(caller, reply)
	s.expectEnd(caller)
	_ = server.SetReadDeadline(time.Now().Add(time.Minute))
	s.expectEnd(server)
	free, err := net.Listen("tcp", podIP+":"+s.port)
	if err != nil {
		t.Fatalf("the server cannot have its port back: %v", err)
	}
	_ = free.Close()
}

func TestConnectionsStayWithinTheirMemory(t *testing.T) {
	s := newScene(t, false)
	s.route.Memory = connectionCost
	s.Set(s.route)
	s.call(command("GET", "k"))
	s.arrival()
	s.expectEnd(s.call(""))
}

func TestPortIsTakenOnceItIsFree(t *testing.T) {
	s := newScene(t, false)
	s.Set(Route{})
	holder, err := net.Listen("tcp", podIP+":"+s.port)
	if err != nil {
		t.Fatal(err)
	}
	s.Set(s.route)
	_ = holder.Close()
	for giveUp := time.Now().Add(time.Minute); ; time.Sleep(bindRetry) {
		conn, err := net.Dial("tcp", podIP+":"+s.port)
		if err == nil {
			_ = conn.Close()
			break
		} else if time.Now().After(giveUp) {
			t.Fatal(err)
		}
	}
	s.call(command("GET", "k"))
	server, _ := s.arrival()
	s.expect(server, command("GET", "k"))
}
