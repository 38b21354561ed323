package spec

import "regexp"

// The admission policy in deploy/ holds the same expressions and advice as this file.

// OwnedOptions matches, in lower case, the options that Valkeeper sets itself or that would undo its promises, with
// their aliases.
const OwnedOptions = `^(include|loadmodule|user|rename-command|sentinel|aclfile|requirepass|port|bind|protected-mode|dir|dbfilename|appenddirname|appendfilename|daemonize|supervised|pidfile|logfile|replicaof|slaveof|repl-diskless-load|(master|primary)(auth|user)|(replica|slave)-(announce.*|priority|read-only)|cluster-(enabled|port|config-file|node-timeout|announce-.*|preferred-endpoint-type|allow-replica-migration|(replica|slave)-no-failover)|(enable|tls|rdma|shutdown-on)-.*|unixsocket.*)$`

// ownedLabels matches the labels that Valkeeper or Kubernetes finds an instance's objects by.
const ownedLabels = `^(valkeeper[.]dev/.*|app[.]kubernetes[.]io/(name|instance|component|managed-by)|(statefulset|apps|batch)[.]kubernetes[.]io/.*|controller-revision-hash|controller-uid|job-name)$`

var (
	ownedOption = regexp.MustCompile(OwnedOptions)
	ownedLabel  = regexp.MustCompile(ownedLabels)
)

// alternatives say what to do in place of setting an owned option. The first that matches counts.
var alternatives = []struct {
	options *regexp.Regexp
	advice  string
}{
	{regexp.MustCompile(`^(requirepass)$`), "use the generated password, or give yours to a ValkeyUser with username: default"},
	{regexp.MustCompile(`^(user|aclfile)$`), "create a ValkeyUser for each account"},
	{regexp.MustCompile(`^(rename-command)$`), "deny the command in the aclRules of a ValkeyUser, such as -flushall"},
	{regexp.MustCompile(`^(replicaof|slaveof)$`), "set spec.replicasPerShard for replicas, or spec.source to follow another server"},
	{regexp.MustCompile(`^(loadmodule)$`), "list the module in spec.modules"},
	{regexp.MustCompile(`^(include)$`), "put the options of that file in spec.config"},
	{regexp.MustCompile(`^(sentinel)$`), "set spec.arch to failover"},
	{regexp.MustCompile(`^(cluster-enabled)$`), "set spec.arch to cluster"},
	{regexp.MustCompile(`^(cluster-node-timeout)$`), "set spec.failureTimeout"},
	{regexp.MustCompile(`^(tls-.*)$`), "set spec.tls"},
	{regexp.MustCompile(`^(port|bind|protected-mode|.*-announce-.*)$`), "set spec.access"},
	{regexp.MustCompile(`^(dir|dbfilename|appenddirname|appendfilename)$`), "set spec.storage"},
	{regexp.MustCompile(`^(logfile)$`), "read the log with kubectl logs"},
}

// WhyOwned says why an option, named in lower case, cannot be set and what to do instead. It returns "" if it can be set.
func WhyOwned(name string) string {
	if !ownedOption.MatchString(name) {
		return ""
	}
	const owned = "Valkeeper sets this option itself: remove it"
	if advice := Alternative(name); advice != "" {
		return owned + ", and " + advice
	}
	return owned
}

// Alternative says what to do in place of setting an owned option, or "" if nothing need be done.
func Alternative(name string) string {
	for _, alternative := range alternatives {
		if alternative.options.MatchString(name) {
			return alternative.advice
		}
	}
	return ""
}
