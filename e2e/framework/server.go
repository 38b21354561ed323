package framework

import (
	"cmp"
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

// The ports that clients use.
const (
	ServerPort   = "6379"
	SentinelPort = "26379"
)

// Patterns of answers.
const (
	Pong          = "^PONG$"
	OK            = "^OK$"
	WrongPassword = "WRONGPASS"
	NoPermission  = "NOPERM"
	AsPrimary     = "^master "
	AsReplica     = `^slave \S+ \d+ connected `
)

// Login is a username and its password. The zero value does not authenticate.
type Login struct{ Username, Password string }

// loginFrom reads a connection Secret or the binding of a user.
func (ns *Namespace) loginFrom(t testing.TB, secret string) Login {
	t.Helper()
	data := ns.Secret(t, secret)
	return Login{string(data["username"]), string(data["password"])}
}

// DefaultLogin reads the instance's connection Secret.
func (in *Instance) DefaultLogin(t testing.TB) Login {
	t.Helper()
	return in.NS.loginFrom(t, in.Name+"-connection")
}

// Service is the way in for an application. Without TLS it is an IP, so that no test depends on the node that runs DNS.
func (in *Instance) Service(t testing.TB, who Login) wire.Target {
	t.Helper()
	target := wire.Target{Mode: wire.Plain, Address: net.JoinHostPort(in.host(t, in.Name), in.port(ServerPort)), Retry: true, TLS: Must(in.clientTLS(""))(t)}
	if in.Arch(t) == v1alpha1.ArchCluster {
		target.Mode = wire.Cluster
	}
	return target.As(who.Username, who.Password)
}

// ThroughSentinels is the way in for an application that asks the Sentinels for the primary.
func (in *Instance) ThroughSentinels(t testing.TB) wire.Target {
	t.Helper()
	data := in.NS.Secret(t, in.Name+"-connection")
	return wire.Target{
		Mode:             wire.Sentinel,
		Address:          net.JoinHostPort(in.host(t, in.SentinelService()), in.port(SentinelPort)),
		Username:         string(data["username"]),
		Password:         data["password"],
		SentinelGroup:    string(data["sentinelGroup"]),
		SentinelPassword: string(data["sentinelPassword"]),
		Retry:            true,
		TLS:              Must(in.clientTLS(""))(t),
	}
}

// Direct is the way to one pod, past every Service.
func (in *Instance) Direct(who Login, name, port string) (wire.Target, error) {
	pod, err := in.Pod(name)
	if err != nil {
		return wire.Target{}, err
	}
	ip := in.PodIP(pod)
	if ip == "" {
		return wire.Target{}, fmt.Errorf("%s has no IP", name)
	}
	service := in.Name
	if port == SentinelPort {
		service = in.SentinelService()
	}
	trust, err := in.clientTLS(in.NS.Hostname(service))
	target := wire.Target{Mode: wire.Plain, Address: net.JoinHostPort(ip, in.port(port)), TLS: trust, Unforwarded: port == ServerPort}
	return target.As(who.Username, who.Password), err
}

// Ask runs a command on one member, and returns the flattened reply.
func (in *Instance) Ask(t testing.TB, who Login, pod string, args ...string) ([]string, error) {
	t.Helper()
	target, err := in.Direct(who, pod, ServerPort)
	if err != nil {
		return nil, err
	}
	return in.NS.Client(t).Do(target, args...)
}

// NodeID returns a member's ID in the Valkey cluster.
func (in *Instance) NodeID(t testing.TB, who Login, pod string) string {
	t.Helper()
	return Must(in.Ask(t, who, pod, "CLUSTER", "MYID"))(t)[0]
}

// Answers is Client.Answers for one member.
func (in *Instance) Answers(t testing.TB, who Login, pod, command, pattern string) error {
	t.Helper()
	target, err := in.Direct(who, pod, ServerPort)
	if err == nil {
		err = in.NS.Client(t).Answers(target, command, pattern)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", pod, err)
	}
	return nil
}

// AskInside returns a member's reply, or the error, from within its pod, where a former primary forwards nothing. It is for
// instances without TLS.
func (in *Instance) AskInside(who Login, pod, command string) string {
	out, err := in.NS.Kubectl(append([]string{
		"exec", pod, "--container", ServerContainer, "--", "valkey-cli", "--no-auth-warning", "--user", cmp.Or(who.Username, "default"), "--pass", who.Password,
	}, strings.Fields(command)...)...)
	return OrError(strings.Join(strings.Fields(out), " "), err)
}

// AnswersInside is Answers through AskInside.
func (in *Instance) AnswersInside(who Login, pod, command, pattern string) error {
	return Matches("the answer of "+pod+" to "+command, in.AskInside(who, pod, command), pattern)
}

// AllAnswer passes if every member's answer matches the pattern.
func (in *Instance) AllAnswer(t testing.TB, who Login, command, pattern string) error {
	t.Helper()
	members := in.Get(t).Status.Members
	if len(members) == 0 {
		return errors.New("the status lists no member")
	}
	for _, member := range members {
		if err := in.Answers(t, who, member.Pod, command, pattern); err != nil {
			return err
		}
	}
	return nil
}

// AwaitAll waits until every member gives the answer.
func (in *Instance) AwaitAll(t testing.TB, who Login, command, pattern string) {
	t.Helper()
	Eventually(t, "every member of "+in.Name+" to answer "+pattern, func() error { return in.AllAnswer(t, who, command, pattern) })
}

// HasOption passes if every member runs with that value of the option.
func (in *Instance) HasOption(t testing.TB, admin Login, name, value string) error {
	t.Helper()
	return in.AllAnswer(t, admin, "CONFIG GET "+name, "^"+regexp.QuoteMeta(name+" "+value)+"$")
}

// Info returns one field of a member's INFO.
func (in *Instance) Info(t testing.TB, pod, field string) (string, error) {
	t.Helper()
	words, err := in.Ask(t, in.DefaultLogin(t), pod, "INFO")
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

// InfoNumber returns a numeric field of a member's INFO.
func (in *Instance) InfoNumber(t testing.TB, pod, field string) int64 {
	t.Helper()
	return Must(strconv.ParseInt(Must(in.Info(t, pod, field))(t), 10, 64))(t)
}

// KeyTag returns a hash tag that keeps keys on the shard of that primary.
func (in *Instance) KeyTag(t testing.TB, primary string) string {
	t.Helper()
	who := in.DefaultLogin(t)
	for i := range 100 {
		tag := fmt.Sprintf("{%d}", i)
		if _, err := in.Ask(t, who, primary, "EXISTS", tag); err == nil || !strings.HasPrefix(err.Error(), "MOVED") {
			Require(t, err)
			return tag
		}
	}
	t.Fatalf("%s serves none of 100 keys", primary)
	return ""
}

// FirstAnswer returns a starting member's first reply to a PING with that login.
func (in *Instance) FirstAnswer(t testing.TB, who Login, pod string) (answer string) {
	t.Helper()
	Eventually(t, pod+" to take a connection", func() error {
		words, err := in.Ask(t, who, pod, "PING")
		answer = OrError(strings.Join(words, " "), err)
		return Matches("its answer", answer, Pong+"|"+WrongPassword+"|"+NoPermission)
	})
	return answer
}
