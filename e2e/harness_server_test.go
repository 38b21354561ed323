package e2e

import (
	"errors"
	"fmt"
	"net"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"valkeeper.dev/valkeeper/e2e/internal/wire"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

const (
	serverPort   = "6379"
	sentinelPort = "26379"
)

// Patterns of answers.
const (
	pong          = "^PONG$"
	okay          = "^OK$"
	wrongPassword = "WRONGPASS"
	noPermission  = "NOPERM"
	asPrimary     = "^master "
	asReplica     = `^slave \S+ \d+ connected `
)

type login struct{ username, password string }

// loginFrom reads a connection Secret or the binding of a user.
func (ns *namespace) loginFrom(t testing.TB, secret string) login {
	t.Helper()
	data := ns.secret(t, secret)
	return login{string(data["username"]), string(data["password"])}
}

func (in *instance) defaultLogin(t testing.TB) login {
	t.Helper()
	return in.ns.loginFrom(t, in.name+"-connection")
}

// service is the way in for an application. Without TLS it is an IP, so that no test depends on the node that runs DNS.
func (in *instance) service(t testing.TB, who login) wire.Target {
	t.Helper()
	target := wire.Target{Mode: wire.Plain, Address: net.JoinHostPort(in.host(t, in.name), serverPort), Retry: true, TLS: must(in.clientTLS(""))(t)}
	if in.arch(t) == v1alpha1.ArchCluster {
		target.Mode = wire.Cluster
	}
	return target.As(who.username, who.password)
}

// throughSentinels is the way in for an application that asks the Sentinels for the primary.
func (in *instance) throughSentinels(t testing.TB) wire.Target {
	t.Helper()
	data := in.ns.secret(t, in.name+"-connection")
	return wire.Target{
		Mode:             wire.Sentinel,
		Address:          net.JoinHostPort(in.host(t, in.sentinelService()), sentinelPort),
		Username:         string(data["username"]),
		Password:         data["password"],
		SentinelGroup:    string(data["sentinelGroup"]),
		SentinelPassword: string(data["sentinelPassword"]),
		Retry:            true,
		TLS:              must(in.clientTLS(""))(t),
	}
}

// direct is the way to one pod, past every Service.
func (in *instance) direct(who login, name, port string) (wire.Target, error) {
	pod, err := in.pod(name)
	if err != nil {
		return wire.Target{}, err
	}
	ip := in.podIP(pod)
	if ip == "" {
		return wire.Target{}, fmt.Errorf("%s has no IP", name)
	}
	service := in.name
	if port == sentinelPort {
		service = in.sentinelService()
	}
	trust, err := in.clientTLS(in.ns.hostname(service))
	return wire.Target{Mode: wire.Plain, Address: net.JoinHostPort(ip, port), TLS: trust}.As(who.username, who.password), err
}

func (in *instance) ask(t testing.TB, who login, pod string, args ...string) ([]string, error) {
	t.Helper()
	target, err := in.direct(who, pod, serverPort)
	if err != nil {
		return nil, err
	}
	return in.ns.client(t).do(target, args...)
}

func (in *instance) nodeID(t testing.TB, who login, pod string) string {
	t.Helper()
	return must(in.ask(t, who, pod, "CLUSTER", "MYID"))(t)[0]
}

// answers is client.answers for one member.
func (in *instance) answers(t testing.TB, who login, pod, command, pattern string) error {
	t.Helper()
	target, err := in.direct(who, pod, serverPort)
	if err == nil {
		err = in.ns.client(t).answers(target, command, pattern)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", pod, err)
	}
	return nil
}

func (in *instance) allAnswer(t testing.TB, who login, command, pattern string) error {
	t.Helper()
	members := in.get(t).Status.Members
	if len(members) == 0 {
		return errors.New("the status lists no member")
	}
	for _, member := range members {
		if err := in.answers(t, who, member.Pod, command, pattern); err != nil {
			return err
		}
	}
	return nil
}

// awaitAll waits until every member gives the answer.
func (in *instance) awaitAll(t testing.TB, who login, command, pattern string) {
	t.Helper()
	eventually(t, "every member of "+in.name+" to answer "+pattern, func() error { return in.allAnswer(t, who, command, pattern) })
}

func (in *instance) hasOption(t testing.TB, admin login, name, value string) error {
	t.Helper()
	return in.allAnswer(t, admin, "CONFIG GET "+name, "^"+regexp.QuoteMeta(name+" "+value)+"$")
}

// info returns one field of a member's INFO.
func (in *instance) info(t testing.TB, pod, field string) (string, error) {
	t.Helper()
	words, err := in.ask(t, in.defaultLogin(t), pod, "INFO")
	if err != nil {
		return "", err
	}
	for line := range strings.Lines(words[0]) {
		if value, found := strings.CutPrefix(line, field+":"); found {
			return strings.TrimSpace(value), nil
		}
	}
	return "", fmt.Errorf("the INFO of %s has no %s", pod, field)
}

func (in *instance) infoNumber(t testing.TB, pod, field string) int64 {
	t.Helper()
	return must(strconv.ParseInt(must(in.info(t, pod, field))(t), 10, 64))(t)
}

// keyTag returns a hash tag that keeps keys on the shard of that primary.
func (in *instance) keyTag(t testing.TB, primary string) string {
	t.Helper()
	who := in.defaultLogin(t)
	for i := range 100 {
		tag := fmt.Sprintf("{%d}", i)
		if _, err := in.ask(t, who, primary, "EXISTS", tag); err == nil || !strings.HasPrefix(err.Error(), "MOVED") {
			require(t, err)
			return tag
		}
	}
	t.Fatalf("%s serves none of 100 keys", primary)
	return ""
}

// dataset is a set of known keys in an instance.
type dataset struct {
	in          *instance
	prefix      string
	count, size int
}

// seed writes a small dataset whose keys are named after the instance.
func (in *instance) seed(t testing.TB) dataset {
	t.Helper()
	return dataset{in: in, prefix: in.name + ":", count: 2000, size: 100}.write(t)
}

func (d dataset) keys(t testing.TB) wire.Keys {
	t.Helper()
	return wire.Keys{Target: d.in.service(t, d.in.defaultLogin(t)), Prefix: d.prefix, Count: d.count, Size: d.size}
}

func (d dataset) write(t testing.TB) dataset {
	t.Helper()
	d.in.awaitWhole(t)
	require(t, d.in.ns.client(t).order(wire.PathSeed, d.keys(t)))
	return d
}

// missing counts the keys that are gone. It waits for a server that can be read, never for a key.
func (d dataset) missing(t testing.TB) (count int) {
	t.Helper()
	eventually(t, d.in.name+" to be readable", func() (err error) {
		count, err = call[int](d.in.ns.client(t), wire.PathMissing, d.keys(t))
		return err
	})
	return count
}

func (d dataset) verify(t testing.TB) {
	t.Helper()
	if missing := d.missing(t); missing > 0 {
		t.Fatalf("%s has lost %d of %d keys", d.in.name, missing, d.count)
	}
}
