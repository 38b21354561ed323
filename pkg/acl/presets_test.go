package acl

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	valkeygo "github.com/valkey-io/valkey-go"
	"pgregory.net/rapid"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

func rulesOf(t rapid.TB, spec api.ValkeyUserSpec) Rules {
	t.Helper()
	rules, err := RulesOf(&api.ValkeyUser{Spec: spec})
	if err != nil {
		t.Fatal(err)
	}
	return rules
}

func allows(t rapid.TB, do func(...string) valkeygo.ValkeyResult, command string) bool {
	t.Helper()
	answer, err := do(append([]string{"ACL", "DRYRUN", "app"}, strings.Fields(command)...)...).ToString()
	if err != nil {
		t.Fatalf("%s: %v", command, err)
	}
	return answer == "OK"
}

func TestWhatAccountsMayDo(t *testing.T) {
	conn, do := server(t)
	const (
		onConnecting = "SELECT 1, INFO, ECHO a, CLIENT ID, CLIENT TRACKING on, CLIENT CAPA redirect, READWRITE"
		never        = "CONFIG GET hz, ACL LIST, ACL LOG, MONITOR, CLIENT KILL ID 1, SLOWLOG RESET, SHUTDOWN"
		others       = "FLUSHALL, FLUSHDB, SWAPDB 0 1, GET other, FUNCTION FLUSH, SCRIPT FLUSH"
	)
	for _, c := range []struct {
		spec            api.ValkeyUserSpec
		allowed, denied string
	}{
		{api.ValkeyUserSpec{}, "PING", others + ", CLIENT LIST"},
		{api.ValkeyUserSpec{ACLRules: "+@all ~*"}, "FLUSHALL", "CLIENT LIST, SLOWLOG GET"},
		{api.ValkeyUserSpec{Username: DefaultUser, ACLRules: "+@all ~*"}, "FLUSHALL, CLIENT LIST, SLOWLOG GET, LATENCY LATEST", "DEBUG SLEEP 0"},
		{
			api.ValkeyUserSpec{Preset: api.PresetApplication, ACLRules: "~app:*"},
			"SET app:1 a, BRPOP app:q 0, EVAL a 1 app:1, SCRIPT LOAD a, MULTI, PUBLISH any a, PSUBSCRIBE *, CLIENT LIST, WAIT 1 1, TIME",
			others + ", SLOWLOG GET, MIGRATE a 1 app:1 0 1",
		},
		{api.ValkeyUserSpec{Preset: api.PresetApplication, ACLRules: "~app:* &app:* -client|list"}, "PUBLISH app:a a", "PUBLISH any a, CLIENT LIST"},
		{
			api.ValkeyUserSpec{Preset: api.PresetReadOnly, ACLRules: "~app:*"},
			"GET app:1, XRANGE app:1 - +, SUBSCRIBE any, EVAL_RO a 1 app:1", others + ", SET app:1 a, DEL app:1, PUBLISH any a, EVAL a 0",
		},
		{api.ValkeyUserSpec{Preset: api.PresetMonitoring}, "CLIENT LIST, SLOWLOG GET, MEMORY STATS, DBSIZE", others + ", SCAN 0, SUBSCRIBE any"},
	} {
		if err := conn.SetAccount(t.Context(), protocol.Account{Name: "app", Rules: rulesOf(t, c.spec).Words}); err != nil {
			t.Fatalf("%+v: %v", c.spec, err)
		}
		for commands, want := range map[string]bool{onConnecting + ", " + c.allowed: true, never + ", " + c.denied: false} {
			for command := range strings.SplitSeq(commands, ", ") {
				if allows(t, do, command) != want {
					t.Errorf("%+v: that %s is allowed is %v", c.spec, command, !want)
				}
			}
		}
	}
}

func TestDiagnosticsShowNoPassword(t *testing.T) {
	conn, do := server(t)
	const password = "the-password"
	do("CONFIG", "SET", "slowlog-log-slower-than", "0", "latency-monitor-threshold", "1")
	do("SET", "key", "value")
	// The agent sends each of these.
	if err := conn.SetOptions(t.Context(), map[string]string{"primaryauth": password, "primaryuser": "user"}); err != nil {
		t.Fatal(err)
	}
	if err := conn.SetAccount(t.Context(), protocol.Account{Name: "user", Hashes: Hashes(password)}); err != nil {
		t.Fatal(err)
	}
	do("AUTH", "nobody", password)
	do("HELLO", "3", "AUTH", "nobody", password)
	do("MIGRATE", "127.0.0.1", "1", "", "0", "1", "AUTH2", "user", password, "KEYS", "key")

	var shown strings.Builder
	for _, command := range append(slices.Clone(diagnostics), "slowlog|get|-1", "info|everything") {
		reply, _ := do(strings.Split(command, "|")...).ToAny()
		fmt.Fprintln(&shown, reply)
	}
	if text := shown.String(); !strings.Contains(text, "MIGRATE") || strings.Contains(text, password) || strings.Contains(text, Hashes(password)[0]) {
		t.Errorf("the diagnostics show:\n%s", text)
	}
}

func TestReview(t *testing.T) {
	for _, c := range []struct {
		preset        api.Preset
		rules, reason string
	}{
		{"", "", api.ReasonNoKeys},
		{"", "~app:*", api.ReasonNoKeys},
		{"", "+get", api.ReasonNoKeys},
		{"", "+ping +@pubsub ~* &*", api.ReasonNoKeys},
		{"", "+get ~a resetkeys", api.ReasonNoKeys},
		{"", "+get (~a)", api.ReasonNoKeys},
		{"", "(+get ~a)", ""},
		{"", "+@read +@write ~app:*", api.ReasonFlushesOtherKeys},
		{"", "+@all %R~*", api.ReasonFlushesOtherKeys},
		{"", "+@read +@write ~app:* -flushall -flushdb -swapdb", ""},
		{"", "+@all -@dangerous ~app:*", ""},
		{"", "allcommands allkeys", ""},
		{api.PresetApplication, "", api.ReasonNoKeys},
		{api.PresetApplication, "~app:*", ""},
		{api.PresetApplication, "~app:* +flushdb", api.ReasonFlushesOtherKeys},
		{api.PresetReadOnly, "~*", ""},
		{api.PresetMonitoring, "", ""},
	} {
		if got := Review(c.preset, rulesOf(t, api.ValkeyUserSpec{Preset: c.preset, ACLRules: c.rules})); got.Reason != c.reason {
			t.Errorf("%s %q gives %+v, want %q", c.preset, c.rules, got, c.reason)
		}
	}
}

func TestFollowersAccountNeedsNoKeys(t *testing.T) {
	for rules, reason := range map[string]string{
		"+psync +replconf +ping +info +client|pause": "",
		"+psync +replconf -psync":                    api.ReasonNoKeys,
		"+psync +replconf -@all":                     api.ReasonNoKeys,
	} {
		if got := Review("", rulesOf(t, api.ValkeyUserSpec{Admin: true, ACLRules: rules})); got.Reason != reason {
			t.Errorf("%q gives %+v, want %q", rules, got, reason)
		}
	}
}

func TestReviewAgreesWithAServerOnFlushing(t *testing.T) {
	conn, do := server(t)
	words := rapid.SampledFrom(strings.Fields(`+@all -@all +@write -@write +@keyspace -@keyspace +@dangerous -@dangerous +@slow -@slow
		+@fast -@fast +@read -@read +flushall -FLUSHALL +flushdb -flushdb +swapdb -swapdb nocommands allcommands (+flushdb) clearselectors`))
	rapid.Check(t, func(t *rapid.T) {
		rules := rulesOf(t, api.ValkeyUserSpec{ACLRules: "~app:* " + strings.Join(rapid.SliceOfN(words, 1, 5).Draw(t, "rules"), " ")})
		if err := conn.SetAccount(t.Context(), protocol.Account{Name: "app", Rules: rules.Words}); err != nil {
			t.Fatal(err)
		}
		erases := allows(t, do, "FLUSHALL") || allows(t, do, "FLUSHDB") || allows(t, do, "SWAPDB 0 1")
		if concern := Review("", rules); erases != (concern.Reason == api.ReasonFlushesOtherKeys) {
			t.Fatalf("that the server lets %q erase is %v, and the review says %+v", rules.Words, erases, concern)
		}
	})
}

func TestPresetLeavesOneDatabaseOne(t *testing.T) {
	conn, do := server(t)
	rules := rulesOf(t, api.ValkeyUserSpec{Preset: api.PresetApplication, ACLRules: "~app:* +select|2"})
	if err := conn.SetAccount(t.Context(), protocol.Account{Name: "app", Rules: rules.Words}); err != nil {
		t.Fatal(err)
	}
	if !allows(t, do, "SELECT 2") || allows(t, do, "SELECT 3") {
		t.Errorf("the rules are %q", rules.Words)
	}
}
