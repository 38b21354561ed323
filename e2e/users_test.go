package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

func TestUserLifecycle(t *testing.T) {
	t.Parallel()
	fw.ForEachArch(t, func(t *testing.T, arch v1alpha1.Arch) {
		ns := fw.NewNamespace(t)
		in := &fw.Instance{NS: ns, Name: "cache"}
		app := in.CreateUser(t, "app", "passwordSecrets: [first]", fw.RulesSpec("+@read +@write +ping ~ledger-* ~app:*"))
		first, second, edited := fw.Login{Username: "app", Password: "first-password"}, fw.Login{Username: "app", Password: "second-password"}, fw.Login{Username: "app", Password: "edited-password"}

		fw.Step(t, "waits for its instance and its Secret", func(t *testing.T) {
			app.Await(t, v1alpha1.UserPending, v1alpha1.ReasonInstanceMissing+"|"+v1alpha1.ReasonSecretMissing, "")
			ns.CreateInstance(t, in.Name, fw.ArchSpec(arch)).AwaitWhole(t)
			app.Await(t, v1alpha1.UserPending, v1alpha1.ReasonSecretMissing, "first")
			fw.Require(t, ns.HasFinalizer(fw.ValkeyUsers, app.Name, false))
		})
		fw.Step(t, "is on every member once Ready", func(t *testing.T) {
			ns.SetPassword(t, "first", first.Password)
			fw.Require(t, fw.Equal("the binding", app.AwaitReady(t), first))
			fw.Require(t, errors.Join(
				in.AllAnswer(t, first, "PING", fw.Pong),
				ns.Client(t).Answers(in.Service(t, first), "SET app:1 x", fw.OK),
				ns.Client(t).Answers(in.Service(t, first), "SET other:1 x", fw.NoPermission)))
		})
		fw.Step(t, "rotates with no failed request", func(t *testing.T) {
			redialling := func(who fw.Login) *fw.Ledger {
				l := ns.Client(t).NewLedger(in.Service(t, who), fw.NeverFails)
				l.Spec.Redial = true
				return l.Start(t).AwaitWrites(t)
			}
			old := redialling(first)
			// The binding carries the newer Secret, and creation times count whole seconds.
			time.Sleep(time.Until(fw.Must(ns.Get(fw.Secrets, "first"))(t).GetCreationTimestamp().Add(time.Second)))
			ns.SetPassword(t, "second", second.Password)
			app.Edit(t, "passwordSecrets: [first, second]")
			fw.Require(t, fw.Equal("the binding", app.AwaitReady(t), second))
			moved := redialling(second)
			old.Verify(t)

			app.Edit(t, "passwordSecrets: [second]")
			app.AwaitReady(t)
			fw.Require(t, in.AllAnswer(t, first, "PING", fw.WrongPassword))
			moved.Verify(t)
		})
		fw.Step(t, "follows an edit to its Secret", func(t *testing.T) {
			before := in.Incarnations(t)
			ns.SetPassword(t, "second", edited.Password)
			in.AwaitAll(t, edited, "PING", fw.Pong)
			ns.AwaitPasswordIn(t, app.Binding(), edited.Password)
			fw.Require(t, errors.Join(in.AllAnswer(t, second, "PING", fw.WrongPassword), in.NotRestartedSince(t, before)))
		})
		fw.Step(t, "is there from the first connection of a new pod", func(t *testing.T) {
			replica := in.Replica(t, 0)
			in.DeletePods(t, fw.Gracefully, replica)
			fw.Require(t, fw.Matches("the first answer", in.FirstAnswer(t, edited, replica), fw.Pong))
			in.AwaitWhole(t)
		})
		fw.Step(t, "leaves for good", func(t *testing.T) {
			held := ns.Client(t).Hold(t, fw.Must(in.Direct(edited, in.Primary(t, 0), fw.ServerPort))(t))
			app.Remove(t)
			in.AwaitAll(t, edited, "PING", fw.WrongPassword) // A member that is slow to answer holds up no deletion.
			held.AwaitClosed(t)
			ns.AwaitAbsent(t, fw.Secrets, app.Binding())

			// The Secret that is mounted in the pod still lists the user.
			replica := in.Replica(t, 0)
			in.Crash(t, fw.KillContainer, replica)
			fw.Require(t, fw.Matches("the first answer", in.FirstAnswer(t, edited, replica), fw.WrongPassword))
			in.AwaitWhole(t)
		})
		fw.Step(t, "no password is disclosed", func(t *testing.T) {
			ns.ExpectUndisclosed(t, first.Password, second.Password, edited.Password)
		})
		fw.Step(t, "internal passwords change without harm", func(t *testing.T) { checkInternalPasswords(t, in) })
	})
}

func checkInternalPasswords(t *testing.T, in *fw.Instance) {
	internal := in.Name + "-internal"
	oldKeys := string(in.NS.Secret(t, internal)["keys"])
	in.UnderLedger(t, fw.NeverFails, func() {
		in.NS.Annotate(t, fw.Valkeys, in.Name, v1alpha1.AnnotationRotateInternalPasswords, "once")
		fw.Eventually(t, "the rotation to finish", func() error {
			data := in.NS.Secret(t, internal)
			return errors.Join(
				fw.Equal("the last rotation", string(data["rotated"]), "once"),
				fw.Equal("the number of keys", len(strings.Fields(string(data["keys"]))), 1),
				fw.Equal("that the key is the old one", string(data["keys"]) == oldKeys, false))
		})
	})
	in.UnderLedger(t, fw.KeepsAcknowledged, func() {
		in.NS.AwaitReplacement(t, fw.Secrets, internal, func() { in.NS.Delete(t, fw.Secrets, internal) })
	})
	// A new pod has to log in to its primary, and a handover takes every other internal account.
	in.UnderLedger(t, fw.KeepsAcknowledged, func() {
		replica := in.Replica(t, 0)
		in.DeletePods(t, fw.Gracefully, replica)
		in.AwaitWhole(t)
		in.Promote(t, replica)
	})
}

func TestUserRules(t *testing.T) {
	t.Parallel()
	in := fw.NewInstance(t)
	ns, primary := in.NS, in.Primary(t, 0)
	app := in.CreateUser(t, "app")
	who, bystander := app.AwaitReady(t), in.CreateUser(t, "bystander").AwaitReady(t)

	fw.Step(t, "grant what they say", func(t *testing.T) {
		for _, test := range []struct{ rules, allowed, denied string }{
			{"+@all -set ~*", "GET a", "SET a 1"},
			{"-set +@all ~*", "SET a 1", "CONFIG GET hz"},
			{"+get ~* (+set ~mine:*)", "SET mine:1 1", "SET a 1"},
			{"+get +set %R~*", "GET a", "SET a 1"},
			{"+publish &news", "PUBLISH news 1", "PUBLISH other 1"},
			{"+get (+@all ~*)", "SET a 1", "ACL LIST"},
		} {
			app.Edit(t, fw.RulesSpec(test.rules))
			app.AwaitReady(t)
			if err := errors.Join(
				in.Answers(t, who, primary, test.allowed, `^(OK|\d*)$`),
				in.Answers(t, who, primary, test.denied, fw.NoPermission),
			); err != nil {
				t.Errorf("with the rules %q: %v", test.rules, err)
			}
		}
	})

	fw.Step(t, "a bad one fails only its user", func(t *testing.T) {
		app.Edit(t, fw.RulesSpec("+ping"))
		app.AwaitReady(t)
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
			app.Edit(t, fw.RulesSpec(rules))
			app.Await(t, v1alpha1.UserFailed, v1alpha1.ReasonInvalidRules, token)
			fw.Require(t, errors.Join(
				in.AllAnswer(t, who, "PING", fw.Pong),
				in.AllAnswer(t, who, "GET a", fw.NoPermission),
				in.AllAnswer(t, bystander, "PING", fw.Pong),
				ns.HasFinalizer(fw.ValkeyUsers, app.Name, true)))
		}
	})

	fw.Step(t, "a member boots while a user is Failed", func(t *testing.T) {
		app.Edit(t, fw.RulesSpec("+still-no-such-command"))
		app.Await(t, v1alpha1.UserFailed, v1alpha1.ReasonInvalidRules, "")
		replica := in.Replica(t, 0)
		in.DeletePods(t, fw.Gracefully, replica)
		fw.Require(t, fw.Matches("the first answer", in.FirstAnswer(t, who, replica), fw.Pong))
		in.AwaitWhole(t)
	})

	fw.Step(t, "the older claim to a username wins", func(t *testing.T) {
		// Its name sorts first, so that it cannot lose by its name.
		late := in.CreateUser(t, "a-latecomer", "username: bystander")
		late.Await(t, v1alpha1.UserFailed, v1alpha1.ReasonUsernameTaken, "bystander")
		late.Remove(t)
		fw.Require(t, in.AllAnswer(t, bystander, "PING", fw.Pong))
	})

	fw.Step(t, "changes made by hand are undone", func(t *testing.T) {
		admin, intruder := in.Admin(t), fw.Login{Username: "intruder", Password: "by-hand"}
		fw.Require(t, errors.Join(
			in.Answers(t, admin, primary, "ACL SETUSER intruder on >by-hand +@all", fw.OK),
			in.Answers(t, admin, primary, "ACL SETUSER bystander -ping", fw.OK)))
		in.AwaitAll(t, intruder, "PING", fw.WrongPassword)
		in.AwaitAll(t, bystander, "PING", fw.Pong)
	})

	fw.Step(t, "a Degraded instance revokes", func(t *testing.T) {
		replica := in.Replica(t, 0)
		in.Freeze(t, replica)
		in.AwaitPhase(t, v1alpha1.PhaseDegraded)
		fw.User{NS: ns, Name: "bystander"}.Remove(t)
		fw.Eventually(t, "the primary to refuse the user", func() error { return in.Answers(t, bystander, primary, "PING", fw.WrongPassword) })
		in.Thaw(t, replica)
		in.AwaitWhole(t)
		fw.Require(t, in.AllAnswer(t, bystander, "PING", fw.WrongPassword))
	})
}

func TestPasswords(t *testing.T) {
	t.Parallel()
	in := fw.NewInstance(t)
	ns := in.NS
	declare := func(t *testing.T, name, password string, spec ...string) fw.User {
		ns.SetPassword(t, name, password)
		return in.CreateUser(t, name, append(spec, "passwordSecrets: ["+name+"]")...)
	}

	fw.Step(t, "are any 8 to 512 bytes", func(t *testing.T) {
		for i, password := range []string{"12345678", strings.Repeat("x", 512), "a \"b\"\n>c #\x00\xff'\\"} {
			who := fw.Login{Username: fmt.Sprintf("good-%d", i), Password: password}
			declare(t, who.Username, who.Password).AwaitReady(t)
			fw.Require(t, in.AllAnswer(t, who, "PING", fw.Pong))
		}
		for i, password := range []string{"1234567", strings.Repeat("x", 513)} {
			declare(t, fmt.Sprintf("bad-%d", i), password).Await(t, v1alpha1.UserFailed, v1alpha1.ReasonInvalidPassword, "")
		}
	})
	fw.Step(t, "work with and without a trailing newline", func(t *testing.T) {
		declare(t, "echoed", "from-echo\n").AwaitReady(t)
		fw.Require(t, errors.Join(
			in.AllAnswer(t, fw.Login{Username: "echoed", Password: "from-echo\n"}, "PING", fw.Pong),
			in.AllAnswer(t, fw.Login{Username: "echoed", Password: "from-echo"}, "PING", fw.Pong),
			fw.Equal("the type of the Event", ns.AwaitEvent(t, v1alpha1.EventTrailingNewline, "echoed").Type, "Warning")))
	})
	fw.Step(t, "are generated when none is named", func(t *testing.T) {
		who := in.CreateUser(t, "generated").AwaitReady(t)
		fw.Require(t, errors.Join(fw.Matches("the password", who.Password, "^.{16,}$"), in.AllAnswer(t, who, "PING", fw.Pong)))
		ns.ExpectUndisclosed(t, who.Password)
	})
	fw.Step(t, "reach the binding while the rules are bad, and wait out a pause", func(t *testing.T) {
		app := declare(t, "rotated", "first-password")
		app.AwaitReady(t)
		in.Edit(t, "paused: true")
		in.AwaitStatus(t, "to be paused", func(status v1alpha1.ValkeyStatus) error { return fw.Matches("the message", status.Message, "^paused") })
		ns.SetPassword(t, app.Name, "second-password")
		app.Await(t, v1alpha1.UserPending, v1alpha1.ReasonInstanceNotReady, "paused")
		in.Change(t, "paused: false")
		app.AwaitReady(t)

		app.Edit(t, fw.RulesSpec("+no-such-command"))
		app.Await(t, v1alpha1.UserFailed, v1alpha1.ReasonInvalidRules, "")
		ns.SetPassword(t, app.Name, "third-password")
		ns.AwaitPasswordIn(t, app.Binding(), "third-password")
		in.AwaitAll(t, fw.Login{Username: app.Name, Password: "third-password"}, "PING", fw.Pong)
	})
	fw.Step(t, "the default user can be replaced", func(t *testing.T) {
		generated, chosen := in.DefaultLogin(t), fw.Login{Username: "default", Password: "chosen-password"}
		replacement := declare(t, "default", chosen.Password, fw.RulesSpec("+ping"))
		replacement.AwaitReady(t)
		ns.AwaitPasswordIn(t, "cache-connection", chosen.Password)
		fw.Require(t, errors.Join(
			in.AllAnswer(t, chosen, "PING", fw.Pong),
			in.AllAnswer(t, chosen, "GET a", fw.NoPermission),
			in.AllAnswer(t, generated, "PING", fw.WrongPassword)))

		held := ns.Client(t).Hold(t, in.Service(t, chosen))
		replacement.Remove(t)
		held.AwaitClosed(t)
		ns.AwaitPasswordIn(t, "cache-connection", generated.Password)
		in.AwaitAll(t, generated, "GET a", "^$")
		fw.Require(t, in.AllAnswer(t, chosen, "PING", fw.WrongPassword))
	})
	fw.Step(t, "anonymous access comes and goes", func(t *testing.T) {
		in.Change(t, "access: {anonymous: true}")
		fw.Require(t, errors.Join(in.AllAnswer(t, fw.Login{}, "PING", fw.Pong), in.AllAnswer(t, fw.Login{}, "CONFIG GET hz", fw.NoPermission)))
		in.Change(t, "access: null")
		fw.Require(t, in.AllAnswer(t, fw.Login{}, "PING", "^NOAUTH"))
	})
}
