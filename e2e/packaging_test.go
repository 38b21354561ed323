//go:build sweep

package e2e

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const developmentImage = "valkeeper.dev/valkeeper:dev"

// download copies the release out of the checkout, loads its image, and returns the paths of its files by name.
func download(t *testing.T) func(name string) string {
	t.Helper()
	dir := t.TempDir()
	require(t, os.CopyFS(dir, os.DirFS(filepath.Join("../dist/release", releaseVersion))))
	file := func(name string) string {
		return filepath.Join(dir, strings.ReplaceAll(name, "*", releaseVersion+"-linux-"+runtime.GOARCH))
	}
	verified := runIn(t, dir, nil, "sha256sum", "--check", "--strict", "checksums.txt")
	require(t, equal("the number of files with a checksum", strings.Count(verified, "\n"), len(must(os.ReadDir(dir))(t))-1))
	testCluster(t, "load", file("valkeeper-*.tar"))
	return file
}

func TestPackagingRelease(t *testing.T) {
	file := download(t)
	uninstallOperator(t)
	must(kubectl("apply", "--filename", file("install.yaml")))(t)
	awaitRollout(t, operatorNamespace, operatorName)

	operator := must(kubectl("exec", "--namespace", operatorNamespace, "deployment/"+operatorName, "--", "/valkeeper", "--version"))(t)
	require(t, matches("the operator's version", operator, releaseVersion))
	expectWorkingOperator(t, releaseImage)

	plugin := file("kubectl-valkey-*")
	require(t, matches("the plugin's version", must(runCommand(plugin, "--version"))(t), releaseVersion))
	in := newInstance(t, onePod)
	status := must(runCommand(plugin, "status", in.name, "--namespace", in.ns.name, "--kubeconfig", kubeconfig, "--cache-dir", kubectlHome))(t)
	require(t, matches("the plugin's status", status, `Ready`))
	in.remove(t)
}

// TestPackagingKustomize installs the last commit, as does TestPackagingGoInstall.
func TestPackagingKustomize(t *testing.T) {
	commit := strings.TrimSpace(runIn(t, "..", nil, "git", "rev-parse", "HEAD"))
	uninstallOperator(t)
	must(kubectl("apply", "--kustomize", "file://"+must(filepath.Abs(".."))(t)+"//deploy?ref="+commit))(t)
	awaitRollout(t, operatorNamespace, operatorName)
	expectWorkingOperator(t, developmentImage)
}

func TestPackagingHelm(t *testing.T) {
	const crd = "customresourcedefinition/valkeys.valkeeper.dev"
	chart := download(t)("valkeeper-" + strings.TrimPrefix(releaseVersion, "v") + ".tgz")
	uninstallOperator(t)
	install := func(t *testing.T, chart string) {
		helm(t, operatorNamespace, "upgrade", "--install", "--create-namespace", operatorName, chart)
		awaitRollout(t, operatorNamespace, operatorName)
	}
	shortNames := func(t *testing.T) string {
		return must(kubectl("get", crd, "--output", "jsonpath={.spec.names.shortNames[*]}"))(t)
	}

	// An earlier chart, whose CRD differs.
	earlier := filepath.Join(t.TempDir(), "valkeeper")
	require(t, os.CopyFS(earlier, os.DirFS(chartDir)))
	definitions := filepath.Join(earlier, "files/definitions.yaml")
	require(t, os.WriteFile(definitions, []byte(strings.Replace(string(must(os.ReadFile(definitions))(t)), "- vk\n", "- earlier\n", 1)), 0o644))
	install(t, earlier)
	require(t, equal("the short name", shortNames(t), "earlier"))
	in := newInstance(t, onePod)
	seeded, before := in.seed(t), in.incarnations(t)

	step(t, "an upgrade covers the CRDs and the agent", func(t *testing.T) {
		install(t, chart)
		require(t, equal("the short name", shortNames(t), "vk"))
		awaitLeader(t)
		expectWorkingOperator(t, releaseImage)
	})
	step(t, "an uninstall keeps the instances and the policy", func(t *testing.T) {
		helmUninstall(t, operatorNamespace, operatorName, operatorName)
		require(t, errors.Join(
			absent(kube.RbacV1().ClusterRoles().Get(ctx, operatorName, metav1.GetOptions{})),
			equal("that the instance is being deleted", in.get(t).DeletionTimestamp != nil, false),
			matches("the answer to a bad option", orError("accepted", in.ns.editSpec(t, valkeys, in.name, "config: {port: 1}")), "sets this option itself")))
	})
	step(t, "a second install takes them up again", func(t *testing.T) {
		install(t, chart)
		in.change(t, "config: {maxclients: 500}")
		require(t, in.notRestartedSince(t, before))
		seeded.verify(t)
		in.remove(t)
	})
}

func TestPackagingGoInstall(t *testing.T) {
	clone, bin := t.TempDir(), t.TempDir()
	runIn(t, "..", nil, "git", "clone", "--quiet", ".", clone)
	runIn(t, clone, []string{"GOBIN=" + bin}, "go", "install", "./cmd/...")
	for _, command := range must(os.ReadDir(filepath.Join(clone, "cmd")))(t) {
		must(os.Stat(filepath.Join(bin, command.Name())))(t)
	}
	for _, program := range []string{"valkeeper", "kubectl-valkey"} {
		require(t, matches("the version of "+program, must(runCommand(filepath.Join(bin, program), "--version"))(t), `\b(dev|v\d+\.\d+\.\d+)\b`))
	}
}
