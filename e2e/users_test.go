package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

func TestUserLifecycle(t *testing.T) {
	t.Parallel()
	forArchs(t, sampled(v1alpha1.ArchCluster), func(t *testing.T, arch v1alpha1.Arch) {
		ns := newNamespace(t)
		in := &instance{ns: ns, name: "cache"}
		app := in.createUser(t, "app", "passwordSecrets: [first]", rulesSpec("+@read +@write +ping ~ledger-* ~app:*"))
		first, second, edited := login{"app", "first-password"}, login{"app", "second-password"}, login{"app", "edited-password"}

		step(t, "waits for its instance and its Secret", func(t *testing.T) {
			app.await(t, v1alpha1.UserPending, v1alpha1.ReasonInstanceMissing+"|"+v1alpha1.ReasonSecretMissing, "")
			ns.createInstance(t, in.name, archSpec(arch)).awaitWhole(t)
			app.await(t, v1alpha1.UserPending, v1alpha1.ReasonSecretMissing, "first")
			require(t, ns.hasFinalizer(valkeyUsers, app.name, false))
		})
		step(t, "is on every member once Ready", func(t *testing.T) {
			ns.setPassword(t, "first", first.password)
			require(t, equal("the binding", app.awaitReady(t), first))
			require(t, errors.Join(
				in.allAnswer(t, first, "PING", pong),
				ns.client(t).answers(in.service(t, first), "SET app:1 x", okay),
				ns.client(t).answers(in.service(t, first), "SET other:1 x", noPermission)))
		})
		step(t, "rotates with no failed request", func(t *testing.T) {
			redialling := func(who login) *ledger {
				l := ns.client(t).newLedger(in.service(t, who), neverFails)
				l.spec.Redial = true
				return l.start(t).awaitWrites(t)
			}
			old := redialling(first)
			// The binding carries the newer Secret, and creation times count whole seconds.
			time.Sleep(time.Until(must(ns.get(secrets, "first"))(t).GetCreationTimestamp().Add(time.Second)))
			ns.setPassword(t, "second", second.password)
			app.edit(t, "passwordSecrets: [first, second]")
			require(t, equal("the binding", app.awaitReady(t), second))
			moved := redialling(second)
			old.verify(t)

			app.edit(t, "passwordSecrets: [second]")
			app.awaitReady(t)
			require(t, in.allAnswer(t, first, "PING", wrongPassword))
			moved.verify(t)
		})
		step(t, "follows an edit to its Secret", func(t *testing.T) {
			before := in.incarnations(t)
			ns.setPassword(t, "second", edited.password)
			in.awaitAll(t, edited, "PING", pong)
			ns.awaitPasswordIn(t, app.binding(), edited.password)
			require(t, errors.Join(in.allAnswer(t, second, "PING", wrongPassword), in.notRestartedSince(t, before)))
		})
		step(t, "is there from the first connection of a new pod", func(t *testing.T) {
			replica := in.replica(t, 0)
			in.deletePods(t, gracefully, replica)
			require(t, matches("the first answer", in.firstAnswer(t, edited, replica), pong))
			in.awaitWhole(t)
		})
		step(t, "leaves for good", func(t *testing.T) {
			held := ns.client(t).hold(t, must(in.direct(edited, in.primary(t, 0), serverPort))(t))
			app.remove(t)
			in.awaitAll(t, edited, "PING", wrongPassword) // A member that is slow to answer holds up no deletion.
			held.awaitClosed(t)
			ns.awaitAbsent(t, secrets, app.binding())

			// The Secret that is mounted in the pod still lists the user.
			replica := in.replica(t, 0)
			in.crash(t, killContainer, replica)
			require(t, matches("the first answer", in.firstAnswer(t, edited, replica), wrongPassword))
			in.awaitWhole(t)
		})
		step(t, "no password is disclosed", func(t *testing.T) {
			ns.expectUndisclosed(t, first.password, second.password, edited.password)
		})
		step(t, "internal passwords change without harm", func(t *testing.T) { checkInternalPasswords(t, in) })
	})
}

// firstAnswer returns the first verdict of a starting member on a login.
func (in *instance) firstAnswer(t testing.TB, who login, pod string) (answer string) {
	t.Helper()
	eventually(t, pod+" to take a connection", func() error {
		words, err := in.ask(t, who, pod, "PING")
		answer = orError(strings.Join(words, " "), err)
		return matches("its answer", answer, pong+"|"+wrongPassword+"|"+noPermission)
	})
	return answer
}

func checkInternalPasswords(t *testing.T, in *instance) {
	internal := in.name + "-internal"
	oldKeys := string(in.ns.secret(t, internal)["keys"])
	in.underLedger(t, neverFails, func() {
		in.ns.annotate(t, valkeys, in.name, v1alpha1.AnnotationRotateInternalPasswords, "once")
		eventually(t, "the rotation to finish", func() error {
			data := in.ns.secret(t, internal)
			return errors.Join(
				equal("the last rotation", string(data["rotated"]), "once"),
				equal("the number of keys", len(strings.Fields(string(data["keys"]))), 1),
				equal("that the key is the old one", string(data["keys"]) == oldKeys, false))
		})
	})
	in.underLedger(t, keepsAcknowledged, func() {
		in.ns.awaitReplacement(t, secrets, internal, func() { in.ns.delete(t, secrets, internal) })
	})
	// A new pod has to log in to its primary, and a handover takes every other internal account.
	in.underLedger(t, keepsAcknowledged, func() {
		replica := in.replica(t, 0)
		in.deletePods(t, gracefully, replica)
		in.awaitWhole(t)
		in.promote(t, replica)
	})
}

func TestUserRules(t *testing.T) {
	t.Parallel()
	in := newInstance(t)
	ns, primary := in.ns, in.primary(t, 0)
	app := in.createUser(t, "app")
	who, bystander := app.awaitReady(t), in.createUser(t, "bystander").awaitReady(t)

	step(t, "grant what they say", func(t *testing.T) {
		for _, test := range []struct{ rules, allowed, denied string }{
			{"+@all -set ~*", "GET a", "SET a 1"},
			{"-set +@all ~*", "SET a 1", "CONFIG GET hz"},
			{"+get ~* (+set ~mine:*)", "SET mine:1 1", "SET a 1"},
			{"+get +set %R~*", "GET a", "SET a 1"},
			{"+publish &news", "PUBLISH news 1", "PUBLISH other 1"},
			{"+get (+@all ~*)", "SET a 1", "ACL LIST"},
		} {
			app.edit(t, rulesSpec(test.rules))
			app.awaitReady(t)
			if err := errors.Join(
				in.answers(t, who, primary, test.allowed, `^(OK|\d*)$`),
				in.answers(t, who, primary, test.denied, noPermission),
			); err != nil {
				t.Errorf("with the rules %q: %v", test.rules, err)
			}
		}
	})

	step(t, "a bad one fails only its user", func(t *testing.T) {
		app.edit(t, rulesSpec("+ping"))
		app.awaitReady(t)
		for rules, token := range map[string]string{
			"+get bogus":                 "bogus",
			"+get NoPass":                "(?i)nopass",
			"+get off":                   "off",
			"+get >another-password":     ">",
			"+get\nuser intruder on ~*":  `user|\\n|line`,
			"(+get ~*":                   `\(`,
			"+config|set":                `config\|set.*admin|admin.*config\|set`,
			"+get +no-such-command ~*":   "no-such-command",
			"+get +@no-such-category ~*": "no-such-category",
		} {
			app.edit(t, rulesSpec(rules))
			app.await(t, v1alpha1.UserFailed, v1alpha1.ReasonInvalidRules, token)
			require(t, errors.Join(
				in.allAnswer(t, who, "PING", pong),
				in.allAnswer(t, who, "GET a", noPermission),
				in.allAnswer(t, bystander, "PING", pong),
				ns.hasFinalizer(valkeyUsers, app.name, true)))
		}
	})

	step(t, "a member boots while a user is Failed", func(t *testing.T) {
		app.edit(t, rulesSpec("+still-no-such-command"))
		app.await(t, v1alpha1.UserFailed, v1alpha1.ReasonInvalidRules, "")
		replica := in.replica(t, 0)
		in.deletePods(t, gracefully, replica)
		require(t, matches("the first answer", in.firstAnswer(t, who, replica), pong))
		in.awaitWhole(t)
	})

	step(t, "the older claim to a username wins", func(t *testing.T) {
		// Its name sorts first, so that it cannot lose by its name.
		late := in.createUser(t, "a-latecomer", "username: bystander")
		late.await(t, v1alpha1.UserFailed, v1alpha1.ReasonUsernameTaken, "bystander")
		late.remove(t)
		require(t, in.allAnswer(t, bystander, "PING", pong))
	})

	step(t, "changes made by hand are undone", func(t *testing.T) {
		admin, intruder := in.admin(t), login{"intruder", "by-hand"}
		require(t, errors.Join(
			in.answers(t, admin, primary, "ACL SETUSER intruder on >by-hand +@all", okay),
			in.answers(t, admin, primary, "ACL SETUSER bystander -ping", okay)))
		in.awaitAll(t, intruder, "PING", wrongPassword)
		in.awaitAll(t, bystander, "PING", pong)
	})

	step(t, "a Degraded instance revokes", func(t *testing.T) {
		replica := in.replica(t, 0)
		in.freeze(t, replica)
		in.awaitPhase(t, v1alpha1.PhaseDegraded)
		user{ns, "bystander"}.remove(t)
		eventually(t, "the primary to refuse the user", func() error { return in.answers(t, bystander, primary, "PING", wrongPassword) })
		in.thaw(t, replica)
		in.awaitWhole(t)
		require(t, in.allAnswer(t, bystander, "PING", wrongPassword))
	})
}

func TestPasswords(t *testing.T) {
	t.Parallel()
	in := newInstance(t)
	ns := in.ns
	declare := func(t *testing.T, name, password string, spec ...string) user {
		ns.setPassword(t, name, password)
		return in.createUser(t, name, append(spec, "passwordSecrets: ["+name+"]")...)
	}

	step(t, "are any 8 to 512 bytes", func(t *testing.T) {
		for i, password := range []string{"12345678", strings.Repeat("x", 512), "a \"b\"\n>c #\x00\xff'\\"} {
			who := login{fmt.Sprintf("good-%d", i), password}
			declare(t, who.username, who.password).awaitReady(t)
			require(t, in.allAnswer(t, who, "PING", pong))
		}
		for i, password := range []string{"1234567", strings.Repeat("x", 513)} {
			declare(t, fmt.Sprintf("bad-%d", i), password).await(t, v1alpha1.UserFailed, v1alpha1.ReasonInvalidPassword, "")
		}
	})
	step(t, "work with and without a trailing newline", func(t *testing.T) {
		declare(t, "echoed", "from-echo\n").awaitReady(t)
		require(t, errors.Join(
			in.allAnswer(t, login{"echoed", "from-echo\n"}, "PING", pong),
			in.allAnswer(t, login{"echoed", "from-echo"}, "PING", pong),
			equal("the type of the Event", ns.awaitEvent(t, v1alpha1.EventTrailingNewline, "echoed").Type, "Warning")))
	})
	step(t, "are generated when none is named", func(t *testing.T) {
		who := in.createUser(t, "generated").awaitReady(t)
		require(t, errors.Join(matches("the password", who.password, "^.{16,}$"), in.allAnswer(t, who, "PING", pong)))
		ns.expectUndisclosed(t, who.password)
	})
	step(t, "reach the binding while the rules are bad, and wait out a pause", func(t *testing.T) {
		app := declare(t, "rotated", "first-password")
		app.awaitReady(t)
		in.edit(t, "paused: true")
		in.awaitStatus(t, "to be paused", func(status v1alpha1.ValkeyStatus) error { return matches("the message", status.Message, "^paused") })
		ns.setPassword(t, app.name, "second-password")
		app.await(t, v1alpha1.UserPending, v1alpha1.ReasonInstanceNotReady, "paused")
		in.change(t, "paused: false")
		app.awaitReady(t)

		app.edit(t, rulesSpec("+no-such-command"))
		app.await(t, v1alpha1.UserFailed, v1alpha1.ReasonInvalidRules, "")
		ns.setPassword(t, app.name, "third-password")
		ns.awaitPasswordIn(t, app.binding(), "third-password")
		in.awaitAll(t, login{app.name, "third-password"}, "PING", pong)
	})
	step(t, "the default user can be replaced", func(t *testing.T) {
		generated, chosen := in.defaultLogin(t), login{"default", "chosen-password"}
		replacement := declare(t, "default", chosen.password, rulesSpec("+ping"))
		replacement.awaitReady(t)
		ns.awaitPasswordIn(t, "cache-connection", chosen.password)
		require(t, errors.Join(
			in.allAnswer(t, chosen, "PING", pong),
			in.allAnswer(t, chosen, "GET a", noPermission),
			in.allAnswer(t, generated, "PING", wrongPassword)))

		held := ns.client(t).hold(t, in.service(t, chosen))
		replacement.remove(t)
		held.awaitClosed(t)
		ns.awaitPasswordIn(t, "cache-connection", generated.password)
		in.awaitAll(t, generated, "GET a", "^$")
		require(t, in.allAnswer(t, chosen, "PING", wrongPassword))
	})
	step(t, "anonymous access comes and goes", func(t *testing.T) {
		in.change(t, "access: {anonymous: true}")
		require(t, errors.Join(in.allAnswer(t, login{}, "PING", pong), in.allAnswer(t, login{}, "CONFIG GET hz", noPermission)))
		in.change(t, "access: null")
		require(t, in.allAnswer(t, login{}, "PING", "^NOAUTH"))
	})
}
