package acl

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	valkeygo "github.com/valkey-io/valkey-go"
	"pgregory.net/rapid"

	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

// server starts a real one on a unix socket, and returns the product's connection and a way to run any command.
func server(t *testing.T) (*valkey.Conn, func(args ...string) valkeygo.ValkeyResult) {
	t.Helper()
	binary := os.Getenv("VALKEY_SERVER")
	if binary == "" && os.Getenv("CI") == "" {
		t.Skip("set VALKEY_SERVER to the path of a valkey-server")
	}
	t.Chdir(t.TempDir()) // A socket's path must be short.
	cmd := exec.CommandContext(t.Context(), binary, "--port", "0", "--unixsocket", "sock", "--save", "")
	if err := cmd.Start(); err != nil {
		t.Fatalf("VALKEY_SERVER=%q: %v", binary, err)
	}
	t.Cleanup(func() { _ = cmd.Wait() })
	conn := valkey.Connect(valkey.Target{Network: "unix", Address: "sock"})
	t.Cleanup(conn.Close)
	for deadline := time.Now().Add(20 * time.Second); ; time.Sleep(10 * time.Millisecond) {
		if _, err := conn.Info(t.Context()); err == nil {
			break
		} else if time.Now().After(deadline) {
			t.Fatal(err)
		}
	}
	client, err := valkeygo.NewClient(valkeygo.ClientOption{
		InitAddress: []string{"sock"}, ForceSingleClient: true, DisableCache: true,
		DialCtxFn: func(ctx context.Context, address string, dialer *net.Dialer, _ *tls.Config) (net.Conn, error) {
			return dialer.DialContext(ctx, "unix", address)
		},
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	return conn, func(args ...string) valkeygo.ValkeyResult {
		return client.Do(t.Context(), client.B().Arbitrary(args[0]).Args(args[1:]...).Build())
	}
}

// adminCalls returns a well-formed call of every administrative command but ROLE, for ACL DRYRUN.
func adminCalls(t *testing.T, do func(...string) valkeygo.ValkeyResult) [][]string {
	t.Helper()
	commands, err := do("ACL", "CAT", "admin").AsStrSlice()
	if err != nil || len(commands) < 40 {
		t.Fatalf("the administrative commands are %q, %v", commands, err)
	}
	calls := [][]string{{"debug", "sleep", "0"}, {"replicaof", "no", "one"}}
	for _, command := range slices.DeleteFunc(commands, func(command string) bool { return command == "role" }) {
		call := strings.Split(command, "|")
		for do(append([]string{"ACL", "DRYRUN", "default"}, call...)...).Error() != nil {
			if call = append(call, "a"); len(call) > 10 {
				t.Fatalf("no call of %s is well-formed", command)
			}
		}
		calls = append(calls, call)
	}
	return calls
}

func TestAcceptedRulesAreHarmlessOnAServer(t *testing.T) {
	conn, do := server(t)
	ctx, calls, hash := t.Context(), adminCalls(t, do), protocol.HashPassword("password")
	administrative, err := conn.AdminCommands(ctx)
	if err != nil {
		t.Fatal(err)
	}
	applied := 0
	check := func(t rapid.TB, text string, admin bool) {
		rules, err := Parse(text, admin)
		if err != nil || slices.ContainsFunc(rules.Named, func(command string) bool { return administrative[command] }) {
			return
		}
		validationError, checkErr := conn.CheckRules(ctx, rules.Words)
		err = conn.SetAccount(ctx, protocol.Account{Name: "app", Hashes: []string{hash}, Rules: rules.Words})
		if checkErr != nil || (validationError == "") != (err == nil) {
			t.Fatalf("%q: the check says %q, %v, and setting it says %v", text, validationError, checkErr, err)
		} else if err != nil {
			return
		}
		applied++
		account, _ := do("ACL", "GETUSER", "app").AsMap()
		list := func(name string) []string { value := account[name]; words, _ := value.AsStrSlice(); return words }
		if flags := list("flags"); !slices.Contains(flags, "on") || slices.Contains(flags, "nopass") || !slices.Equal(list("passwords"), []string{hash}) {
			t.Fatalf("%q leaves the flags %q and the passwords %q", text, flags, list("passwords"))
		}
		for i := 0; !admin && i < len(calls); i++ {
			if answer, err := do(append([]string{"ACL", "DRYRUN", "app"}, calls[i]...)...).ToString(); err != nil || answer == "OK" {
				t.Fatalf("%q: a dry run of %q gives %q, %v", text, calls[i], answer, err)
			}
		}
	}
	for _, word := range vocabulary {
		for _, form := range []string{"~* &* %s", "(~* &* %s)", "(%s +@all)"} {
			check(t, fmt.Sprintf(form, word), false)
		}
	}
	rapid.Check(t, func(t *rapid.T) { check(t, anyRules.Draw(t, "rules"), rapid.Bool().Draw(t, "admin")) })
	if applied < 200 {
		t.Errorf("only %d sets of rules reached the server", applied)
	}
}

func TestRefusedRulesAreMalformedOrForbidden(t *testing.T) {
	_, do := server(t)
	forbidden := []string{"on", "off", "reset", "nopass", "resetpass", ">...", "sanitize-payload", "skip-sanitize-payload"}
	rapid.Check(t, func(t *rapid.T) {
		text := anyRules.Draw(t, "rules")
		_, err := Parse(text, true)
		refusal, refused := errors.AsType[*RuleError](err)
		if !refused || slices.Contains(forbidden, refusal.Token) || strings.Contains(refusal.Token, `"`) {
			return
		}
		if do(append([]string{"ACL", "SETUSER", "app", "reset"}, strings.Fields(text)...)...).Error() == nil {
			t.Fatalf("the server takes %q: %v", text, err)
		}
	})
}
