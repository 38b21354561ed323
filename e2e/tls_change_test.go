package e2e

import (
	"errors"
	"strings"
	"testing"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/e2e/internal/wire"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

const bothKinds = "tls: {port: 6380, allowPlaintext: true}"

// entrance returns the way in for the kind of client that the architecture is for.
func entrance(t *testing.T, in *fw.Instance) wire.Target {
	t.Helper()
	if in.Arch(t) == v1alpha1.ArchFailover {
		return in.ThroughSentinels(t)
	}
	return in.Service(t, in.DefaultLogin(t))
}

func startWriter(t *testing.T, in *fw.Instance) *fw.Ledger {
	t.Helper()
	return in.NS.Client(t).NewLedger(entrance(t, in), fw.KeepsAcknowledged).Start(t).AwaitWrites(t)
}

// switchUnderWriter makes an edit that cuts a writer off, and looks for its writes through the new port.
func switchUnderWriter(t *testing.T, in *fw.Instance, spec string) {
	t.Helper()
	writer := startWriter(t, in)
	in.Change(t, spec)
	in.AwaitWhole(t)
	writer.VerifyAt(t, entrance(t, in))
	startWriter(t, in).Verify(t)
}

func connectionIs(t *testing.T, in *fw.Instance, uri, plainPort string) {
	t.Helper()
	data := in.NS.Secret(t, in.Name+"-connection")
	fw.Require(t, errors.Join(fw.Matches("uri", string(data["uri"]), uri), fw.Equal("plainPort", string(data["plainPort"]), plainPort),
		fw.Equal("that there is a ca.crt", len(data[fw.CAKey]) > 0, strings.HasPrefix(uri, "^rediss"))))
}

func TestTLSComesAndGoes(t *testing.T) {
	t.Parallel()
	fw.ForEachArch(t, func(t *testing.T, arch v1alpha1.Arch) { checkTLSComesAndGoes(t, fw.ArchSpec(arch)) })
}

func checkTLSComesAndGoes(t *testing.T, spec ...string) {
	in := fw.NewInstance(t, spec...)
	seeded, before := in.Seed(t), in.Incarnations(t)

	fw.Step(t, "a certificate that is missing holds it", func(t *testing.T) {
		in.UnderLedger(t, fw.NeverFails, func() {
			in.Edit(t, "tls: {secretName: absent}")
			in.AwaitStalled(t, v1alpha1.ReasonInvalidCertificate, "absent")
			in.Change(t, "tls: null")
		})
	})
	fw.Step(t, "both kinds of client are served", func(t *testing.T) {
		plain, held := startWriter(t, in), in.NS.Client(t).Hold(t, fw.Must(in.Direct(in.DefaultLogin(t), in.Replica(t, 0), fw.ServerPort))(t))
		in.Change(t, bothKinds)
		secure := startWriter(t, in)
		connectionIs(t, in, "^rediss://.*:6380$", "6379")
		fw.Require(t, errors.Join(held.IsOpen(), in.NotRestartedSince(t, before), in.NS.HasNoEvent(t, v1alpha1.EventFailover)))
		in.NS.Plugin(t, "status", in.Name).Succeeds(t, `Plaintext +[1-9]\d* connection\(s\) without TLS, from \d`)
		in.Promote(t, in.Replica(t, 0))
		plain.Verify(t)
		startWriter(t, in.Plain()).Verify(t)

		in.Change(t, "tls: {allowPlaintext: null}")
		secure.Verify(t)
		held.AwaitClosed(t)
		connectionIs(t, in, "^rediss://.*:6380$", "")
		fw.Require(t, in.TurnsAway(t, func(target *wire.Target) {
			target.TLS, target.Address = nil, strings.TrimSuffix(target.Address, "80")+"79"
		}))
	})
	fw.Step(t, "moves to the usual port", func(t *testing.T) { switchUnderWriter(t, in, "tls: {port: null}") })
	fw.Step(t, "is removed", func(t *testing.T) {
		switchUnderWriter(t, in, "tls: null")
		connectionIs(t, in, "^redis://.*:6379$", "")
		in.NS.AwaitAbsent(t, fw.Secrets, "cache-ca")
	})
	fw.Step(t, "is added on the same port", func(t *testing.T) { switchUnderWriter(t, in, fw.WithTLS) })
	fw.Require(t, errors.Join(in.NotRestartedSince(t, before), in.NS.HasNoEvent(t, v1alpha1.EventFailover)))
	fw.Step(t, "fails over afterwards", func(t *testing.T) { fw.FailPrimary(t, in, fw.ServerKilled) })
	seeded.Verify(t)
}

func TestNewMembersWaitWhileClientsLearnOfACA(t *testing.T) {
	t.Parallel()
	in := fw.NewInstance(t, "arch: failover", "tls: {trustDelay: 24h}")
	writer := startWriter(t, in)
	in.NS.Delete(t, fw.Secrets, "cache-ca")
	in.AwaitUnready(t, "clients have until")
	in.Edit(t, "replicasPerShard: 2")
	in.AwaitUnready(t, "new members wait")
	startWriter(t, in).Verify(t)
	fw.Require(t, fw.Equal("the number of members", len(in.MemberNames(t)), 2))
	writer.Verify(t)
	in.Change(t, "tls: {trustDelay: 0s}")
	in.Promote(t, "cache-0-2")
	startWriter(t, in).Verify(t)
}
