package console

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"valkeeper.dev/valkeeper/pkg/agent/console/wire"
	"valkeeper.dev/valkeeper/pkg/agent/pod"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

func TestThePasswordIsInTheEnvironmentAndInNoArgument(t *testing.T) {
	login := wire.Login{Username: "app", Password: []byte("open sesame"), Args: [][]byte{[]byte("GET"), []byte("k")}}
	const secure = " --tls --cacert /run/ca.crt --cert /run/tls.pem --key /run/tls.pem"
	for want, bundle := range map[string]protocol.Bundle{
		"-p 6379 -e --user app":             {},
		"-p 6379 -e --user app -c" + secure: {Authority: protocol.ByCluster, TLS: &protocol.TLS{}},
		"-p 26379 -e --user app":            {Sentinels: []protocol.Member{{Name: "here"}}},
	} {
		cmd := clientCommand("/bin/valkey-cli", pod.Pod{Name: "here", RunDir: "/run"}, &bundle, login)
		if got := strings.Join(cmd.Args[1:], " "); got != "-h 127.0.0.1 "+want+" GET k" {
			t.Errorf("the arguments are %q, want %q in them", got, want)
		}
		if !slices.Contains(cmd.Env, "REDISCLI_AUTH=open sesame") || !slices.Contains(cmd.Env, "VALKEYCLI_AUTH=open sesame") {
			t.Error("the environment lacks the password")
		}
	}
}

func TestALoginAndTheInputAfterItArriveWhole(t *testing.T) {
	sent := wire.Login{Username: "app", Password: []byte("two\nlines\xff"), Args: [][]byte{{0xfe}, {}}}
	input := strings.Repeat("SET k v\n", 10_000)
	caller, sending := io.Pipe()
	defer sending.Close()
	go func() {
		if err := errors.Join(sent.Write(sending), wire.WriteInput(sending, strings.NewReader(input))); err != nil {
			sending.CloseWithError(err)
		}
	}()

	got, err := wire.ReadLogin(caller)
	if err != nil || !bytes.Equal(got.Password, sent.Password) || !slices.EqualFunc(got.Args, sent.Args, bytes.Equal) {
		t.Fatalf("the login is %+v, %v", got, err)
	}
	var echoed strings.Builder
	cmd := exec.Command("sh", "-c", "cat; exit 7")
	cmd.Stdout = &echoed
	if code, err := supervise(cmd, caller); code != 7 || err != nil || echoed.String() != input {
		t.Errorf("the client ended with %d, %v, after %d of %d bytes", code, err, echoed.Len(), len(input))
	}
}

func TestABadLoginIsNotQuoted(t *testing.T) {
	if _, err := wire.ReadLogin(strings.NewReader("zzzzzzzz\n")); err == nil || strings.Contains(err.Error(), "z") {
		t.Errorf("the error is %v", err)
	}
}

func TestTheClientEndsWhenItsCallerHasGone(t *testing.T) {
	for name, sent := range map[string]string{"amid the input": "\x00\x00\x00\x09half", "after the input": "\x00\x00\x00\x00"} {
		if _, err := supervise(exec.Command("sleep", "30"), strings.NewReader(sent)); err == nil || !strings.Contains(err.Error(), "killed") {
			t.Errorf("%s: the client ended with %v", name, err)
		}
	}
}

func TestASurveyListsSilentMembersAndNoPeers(t *testing.T) {
	bundle := &protocol.Bundle{
		Members:   []protocol.Member{{Name: "up", IP: "a", Zone: "east"}, {Name: "silent", IP: "b", Zone: "west"}},
		Sentinels: []protocol.Member{{Name: "sentinel", IP: "c"}},
	}
	got := survey(t.Context(), bundle, func(_ context.Context, ip string, _ protocol.Keys) (*protocol.Report, error) {
		if ip == "b" {
			return nil, protocol.ErrSilent
		}
		return &protocol.Report{Cluster: &protocol.ClusterView{Peers: []protocol.ClusterNode{{ID: "other"}}}}, nil
	})
	if len(got) != 3 || got[0].Zone != "east" || got[0].Report.Cluster.Peers != nil || got[2].Report == nil {
		t.Errorf("the survey is %+v", got)
	}
	if want := (wire.Sighting{Member: "silent", Zone: "west"}); got[1] != want {
		t.Errorf("the silent member is %+v", got[1])
	}
}
