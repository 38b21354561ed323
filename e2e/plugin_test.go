package e2e

import (
	"archive/tar"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/plugin/view"
)

// Every secret that the test itself writes has this in it.
const planted = "planted"

const appPassword = planted + ` "pass" word`

// TestPlugin runs the real program, through kubectl, against one instance that has every feature it must cope with.
func TestPlugin(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	in := ns.createInstance(t, "cache", archSpec(v1alpha1.ArchCluster), withStorage, "tls: {requireClientCert: true}",
		"config: {maxmemory: 64Mi}", ns.newBucket(t).backupSpec(),
		"podTemplate: {spec: {containers: [{name: valkey, env: [{name: TOKEN, value: "+planted+"-env}]}]}}")
	ns.annotate(t, valkeys, in.name, corev1.LastAppliedConfigAnnotation, planted+"-applied")
	ns.setPassword(t, "app-password", appPassword)
	app := in.createUser(t, "app", "username: shop", "passwordSecrets: [app-password]", rulesSpec("+@read +@write +acl|whoami ~app:*"))
	must(pluginFolder())(t)
	in.awaitReady(t)
	app.awaitReady(t)

	step(t, "cli", in.checkPluginCLI)
	step(t, "cli leaves no password or client behind", in.checkPluginHygiene)
	step(t, "terminal", in.checkPluginTerminal)
	step(t, "status", in.checkPluginStatus)
	step(t, "few rights", in.checkPluginWithFewRights)
	step(t, "completion", in.checkPluginCompletion)
	step(t, "promote", in.checkPluginPromote)
	step(t, "backup", func(t *testing.T) {
		ns.plugin(t, "backup", in.name, "--name", "first").succeeds(t, `backup first completed: [0-9.]+(B|Ki) in s3://`)
		eventually(t, "the status to name it", func() error {
			return matches("it", ns.plugin(t, "status", in.name, "--live=false").succeeds(t).stdout, `Backup +first completed \w+ ago`)
		})
		ns.plugin(t, "backup", in.name, "--name", "first").fails(t, "choose another --name")
		ns.plugin(t, "backup", in.name, "--bucket", "no-such-bucket").fails(t, `backup cache-\S+ failed: .*bucket`)
		ns.awaitNone(t, pods, v1alpha1.LabelComponent+"="+v1alpha1.ComponentBackup) // Or the report that follows may miss its logs.
	})
	step(t, "a stall, and its report", func(t *testing.T) {
		ns.plugin(t, "pause", in.name).succeeds(t, "cache paused")
		ns.plugin(t, "restart", in.name).fails(t, "is paused.*kubectl valkey resume cache -n "+ns.name)
		in.edit(t, "config: {no-such-option: "+planted+"-option}")
		ns.plugin(t, "resume", in.name).fails(t, `Stalled \(InvalidConfig\).*no-such-option`, "kubectl edit vk cache")
		ns.plugin(t, "status", in.name).succeeds(t, `Problem +InvalidConfig\nCause .*no-such-option.*\nNext +Correct`)
		in.checkPluginReport(t)
		in.change(t, "config: {no-such-option: null}")
	})
	step(t, "restart", func(t *testing.T) {
		before := in.incarnations(t)
		var members []string
		for _, pod := range in.serverPods(t) {
			members = append(members, pod.Name)
		}
		watched, interrupt := startPlugin(t, ns.pluginCommand(t, "status", in.name, "--watch", "--live=false", "--output", "json"))
		watched.await(t, `"phase":"Ready"`)
		run := ns.plugin(t, "restart", in.name).succeeds(t, "^cache restarted\n$")
		require(t, errors.Join(in.replacedSince(t, before, members...), matches("the progress", run.stderr, `\[[1-5]/6\] Updating: `)))
		watched.await(t, `(?s)"phase":"Updating".*"phase":"Ready","message":"6 of 6`)
		require(t, equal("the exit code of the watch", interrupt(), 0))
	})
	step(t, "stop and start", func(t *testing.T) {
		ns.plugin(t, "stop", in.name).succeeds(t, "cache stopped")
		require(t, equal("the number of members' pods", len(in.serverPods(t)), 0))
		ns.plugin(t, "cli", in.name, "--", "PING").fails(t, "kubectl valkey start cache")
		ns.plugin(t, "start", in.name, "--timeout", "200ms").fails(t, "not done within the --timeout", "The request stands")
		ns.plugin(t, "start", in.name).succeeds(t, "cache started")
		ns.plugin(t, "cli", in.name, "--", "GET", "c").succeeds(t, "^3\n$")
	})
}

func (in *instance) checkPluginCLI(t *testing.T) {
	piped := func(input string, args ...string) pluginRun {
		cmd := in.ns.pluginCommand(t, "cli", append([]string{in.name}, args...)...)
		cmd.Stdin = strings.NewReader(input)
		return runPlugin(t, cmd)
	}
	// Each of these keys is in another shard.
	require(t, equal("the count of OKs", strings.Count(piped("SET a 1\nSET b 2\nSET c 3\n").succeeds(t).stdout, "OK\n"), 3))
	in.ns.plugin(t, "cli", "vk/"+in.name, "--", "GET", "a").succeeds(t, "^1\n$")
	in.ns.plugin(t, "cli", in.name, "--", "LPUSH", "a", "x").fails(t, "WRONGTYPE")

	large := strings.Repeat("\x00\xff\r\n", 50_000)
	piped(large, "--", "-x", "SET", "large").succeeds(t, "^OK\n$")
	require(t, equal("whether the large value came back", in.ns.plugin(t, "cli", in.name, "--", "GET", "large").stdout == large+"\n", true))

	in.ns.plugin(t, "cli", in.name, "--user", "app", "--", "ACL", "WHOAMI").succeeds(t, "^shop\n$")
	in.ns.plugin(t, "cli", in.name, "--user", "shop", "--", "GET", "b").fails(t, "NOPERM")
	in.ns.plugin(t, "cli", in.name, "--pod", in.replica(t, 1), "--", "ROLE").succeeds(t, "^(slave|replica)\n")
}

func (in *instance) checkPluginHygiene(t *testing.T) {
	pod := in.primary(t, 0)
	commandLines := func() string {
		return must(in.shell(pod, `for file in /proc/[0-9]*/cmdline; do read -r line < "$file"; echo "$line"; done 2>/dev/null`))(t)
	}
	output, interrupt := startPlugin(t, in.ns.pluginCommand(t, "cli", in.name, "--pod", pod, "--", "SUBSCRIBE", "news"))
	output.await(t, "subscribe\nnews\n")
	running := commandLines()
	require(t, matches("the pod's command lines", running, "SUBSCRIBEnews"))
	require(t, equal("whether they hold the password", strings.Contains(running, in.defaultLogin(t).password), false))
	require(t, equal("the exit code", interrupt(), 130))
	eventually(t, "valkey-cli to end", func() error {
		return equal("whether it runs", strings.Contains(commandLines(), "SUBSCRIBEnews"), false)
	})
}

func (in *instance) checkPluginTerminal(t *testing.T) {
	session := in.ns.pluginCommand(t, "cli", in.name, "--user", "app")
	keyboard, screen := onTerminal(t, session)
	screen.await(t, `:6379> `)
	must(io.WriteString(keyboard, "ACL WHOAMI\r"))(t)
	screen.await(t, `(?s)"shop".*:6379> `)
	must(io.WriteString(keyboard, "quit\r"))(t)
	require(t, session.Wait())
	if shown := screen.String(); strings.Contains(shown, "password") || strings.Contains(shown, "valkeeper-login") {
		t.Errorf("the login shows on the screen: %q", shown)
	}

	for noColour, pattern := range map[string]string{"": `Phase\S* +\x1b\[32mReady`, "1": `^[^\x1b]*Phase +Ready[^\x1b]*$`} {
		status := in.ns.pluginCommand(t, "status", in.name, "--live=false")
		status.Env = append(status.Env, "NO_COLOR="+noColour)
		_, screen := onTerminal(t, status)
		require(t, status.Wait())
		screen.await(t, pattern)
	}
}

func (in *instance) checkPluginStatus(t *testing.T) {
	in.ns.plugin(t, "status", in.name).succeeds(t,
		`^[^\x1b]*$`, `Phase +Ready`, `shard 0  █{10}▒·{21}  5461 slots: 0-5460`,
		`─ cache-1-\d +replica +ready +\S+ +\S+ +\d+B +[0-9.]+[KM]i/64Mi`, `app +shop +Ready +app-valkey-user`)

	var status view.Status
	require(t, json.Unmarshal([]byte(in.ns.plugin(t, "status", in.name, "-o", "json").succeeds(t).stdout), &status))
	var keys int64
	for _, member := range status.Members() {
		node := must(kube.CoreV1().Nodes().Get(ctx, member.Node, metav1.GetOptions{}))(t)
		require(t, errors.Join(
			equal("the zone of "+member.Pod, member.Zone, node.Labels[corev1.LabelTopologyZone]),
			equal("whether it has live figures", member.Live != nil, true)))
		if member.Role == v1alpha1.RolePrimary {
			keys += member.Live.Keys
		}
	}
	require(t, errors.Join(equal("the primaries' keys", keys, 4), equal("the number of problems", len(status.Problems), 0)))
	in.ns.plugin(t, "status", "cahce").fails(t, `there is no Valkey "cahce": namespace \S+ has cache`)
}

func (in *instance) checkPluginWithFewRights(t *testing.T) {
	for _, args := range [][]string{
		{"role", "viewer", "--verb=get,list", "--resource=valkeys.valkeeper.dev,valkeyusers.valkeeper.dev,pods,pods/log"},
		{"rolebinding", "viewer", "--role=viewer", "--user=viewer"},
	} {
		must(kubectl(append([]string{"create", "--namespace", in.ns.name}, args...)...))(t)
	}
	eventually(t, "the role to apply", func() error {
		_, err := kubectl("auth", "can-i", "list", "pods", "--namespace", in.ns.name, "--as=viewer")
		return err
	})
	in.ns.plugin(t, "status", in.name, "--as=viewer").succeeds(t, `cache-2-1 +(primary|replica) +ready`, "Note .*the right to create pods/exec")
	in.ns.plugin(t, "cli", in.name, "--as=viewer").fails(t, "cache-connection.*forbidden", "Ask for the right")
	run := in.ns.plugin(t, "report", in.name, "--as=viewer", "--file", "-").succeeds(t)
	require(t, matches("the warnings", run.stderr, "left out: logs: .*--unchecked-logs"))
	for name := range unpackBundle(t, run.stdout) {
		require(t, equal("whether "+name+" is a log", strings.HasSuffix(name, ".log"), false))
	}
}

func (in *instance) checkPluginCompletion(t *testing.T) {
	for typed, want := range map[string]string{
		"status c":               "cache",
		"cli cache --user s":     "shop",
		"promote cache cache-2-": in.replica(t, 2),
	} {
		words := strings.Fields(typed)
		args := slices.Concat([]string{"__complete", "valkey", words[0], "--namespace", in.ns.name}, words[1:])
		runPlugin(t, withPlugin(t, args...)).succeeds(t, "^"+want+"\n:4\n$")
	}
}

func (in *instance) checkPluginPromote(t *testing.T) {
	replica := in.replica(t, 1)
	in.ns.plugin(t, "promote", in.name).fails(t, "name the pod.*"+replica)
	in.ns.plugin(t, "promote", in.name, replica).succeeds(t, replica+" is the primary of shard 1")
	in.ns.plugin(t, "cli", in.name, "--pod", replica, "--", "ROLE").succeeds(t, "^(master|primary)\n")
}

func (in *instance) checkPluginReport(t *testing.T) {
	// A password gets into a log only through a mistake, so the test makes one.
	pod := in.primary(t, 0)
	must(in.shell(pod, fmt.Sprintf("echo 'leaked %s and %s' > /proc/1/fd/1", appPassword, in.defaultLogin(t).password)))(t)
	in.ns.awaitEvent(t, v1alpha1.ReasonInvalidConfig, planted)

	file := filepath.Join(t.TempDir(), "bundle.tar.gz")
	run := in.ns.plugin(t, "report", in.name, "--file", file).succeeds(t, "wrote ")
	require(t, equal("what was left out", run.stderr, ""))
	in.ns.plugin(t, "report", in.name, "--file", file, "--tail=0").fails(t, "exists")

	files := unpackBundle(t, string(must(os.ReadFile(file))(t)))
	for name, pattern := range map[string]string{
		"status.txt": "InvalidConfig", "events.txt": "no-such-option REDACTED", "secrets.txt": "app-password  has password",
		"valkeys/cache.yaml": `(?s)maxmemory: 64Mi.*name: TOKEN\s+value: REDACTED`, "state.yaml": "name: TOKEN",
		"valkeyusers/app.yaml": "~app:", "valkeybackups/first.yaml": "Completed", "statefulsets/cache-2.yaml": "name: TOKEN",
		"agents/" + pod + ".yaml": "primary: true", "logs/" + pod + "/valkey.log": "leaked REDACTED and REDACTED",
		"operator/" + leaseHolder(t) + "/operator.log": in.ns.name + "/cache",
	} {
		require(t, matches(name, files[name], pattern))
	}
	needles := []string{planted, "PRIVATE KEY"}
	for _, secret := range must(kube.CoreV1().Secrets(in.ns.name).List(ctx, metav1.ListOptions{}))(t).Items {
		for key, value := range secret.Data {
			if lower := strings.ToLower(key); strings.Contains(lower, "password") || strings.Contains(lower, "key") {
				needles = append(needles, string(value), base64.StdEncoding.EncodeToString(value))
			}
		}
	}
	for name, text := range files {
		for i, needle := range needles {
			if strings.Contains(text, needle) {
				t.Errorf("%s holds secret %d, which starts with %q", name, i, needle[:min(len(needle), 4)])
			}
		}
	}
}

// unpackBundle returns the files by their names below the archive's one folder.
func unpackBundle(t testing.TB, archive string) map[string]string {
	t.Helper()
	files := map[string]string{}
	for entries := tar.NewReader(must(gzip.NewReader(strings.NewReader(archive)))(t)); ; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		require(t, err)
		_, name, _ := strings.Cut(header.Name, "/")
		files[name] = string(must(io.ReadAll(entries))(t))
	}
}
