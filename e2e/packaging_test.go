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

	fw "valkeeper.dev/valkeeper/e2e/framework"
)

const developmentImage = "valkeeper.dev/valkeeper:dev"

// download copies the release out of the checkout, loads its image, and returns the paths of its files by name.
func download(t *testing.T) func(name string) string {
	t.Helper()
	dir := t.TempDir()
	fw.Require(t, os.CopyFS(dir, os.DirFS(filepath.Join("../dist/release", releaseVersion))))
	file := func(name string) string {
		return filepath.Join(dir, strings.ReplaceAll(name, "*", releaseVersion+"-linux-"+runtime.GOARCH))
	}
	verified := runIn(t, dir, nil, "sha256sum", "--check", "--strict", "checksums.txt")
	fw.Require(t, fw.Equal("the number of files with a checksum", strings.Count(verified, "\n"), len(fw.Must(os.ReadDir(dir))(t))-1))
	fw.TestCluster(t, "load", file("valkeeper-*.tar"))
	return file
}

func TestPackagingRelease(t *testing.T) {
	file := download(t)
	uninstallOperator(t)
	fw.Must(fw.Kubectl("apply", "--filename", file("install.yaml")))(t)
	awaitRollout(t, fw.OperatorNamespace, fw.OperatorName)

	operator := fw.Must(fw.Kubectl("exec", "--namespace", fw.OperatorNamespace, "deployment/"+fw.OperatorName, "--", "/valkeeper", "--version"))(t)
	fw.Require(t, fw.Matches("the operator's version", operator, releaseVersion))
	expectWorkingOperator(t, releaseImage)

	plugin := file("kubectl-valkey-*")
	fw.Require(t, fw.Matches("the plugin's version", fw.Must(fw.RunCommand(plugin, "--version"))(t), releaseVersion))
	in := fw.NewInstance(t, fw.OnePod)
	status := fw.Must(fw.RunCommand(plugin, "status", in.Name, "--namespace", in.NS.Name, "--kubeconfig", fw.Kubeconfig, "--cache-dir", fw.KubectlHome))(t)
	fw.Require(t, fw.Matches("the plugin's status", status, `Ready`))
	remove(t, in)
}

// TestPackagingKustomize installs the last commit, as does TestPackagingGoInstall.
func TestPackagingKustomize(t *testing.T) {
	commit := strings.TrimSpace(runIn(t, "..", nil, "git", "rev-parse", "HEAD"))
	uninstallOperator(t)
	fw.Must(fw.Kubectl("apply", "--kustomize", "file://"+fw.Must(filepath.Abs(".."))(t)+"//deploy?ref="+commit))(t)
	awaitRollout(t, fw.OperatorNamespace, fw.OperatorName)
	expectWorkingOperator(t, developmentImage)
}

func TestPackagingHelm(t *testing.T) {
	const crd = "customresourcedefinition/valkeys.valkeeper.dev"
	chart := download(t)("valkeeper-" + strings.TrimPrefix(releaseVersion, "v") + ".tgz")
	uninstallOperator(t)
	install := func(t *testing.T, chart string) {
		helm(t, fw.OperatorNamespace, "upgrade", "--install", "--create-namespace", fw.OperatorName, chart)
		awaitRollout(t, fw.OperatorNamespace, fw.OperatorName)
	}
	shortNames := func(t *testing.T) string {
		return fw.Must(fw.Kubectl("get", crd, "--output", "jsonpath={.spec.names.shortNames[*]}"))(t)
	}

	// An earlier chart, whose CRD differs.
	earlier := filepath.Join(t.TempDir(), "valkeeper")
	fw.Require(t, os.CopyFS(earlier, os.DirFS(chartDir)))
	definitions := filepath.Join(earlier, "files/definitions.yaml")
	fw.Require(t, os.WriteFile(definitions, []byte(strings.Replace(string(fw.Must(os.ReadFile(definitions))(t)), "- vk\n", "- earlier\n", 1)), 0o644))
	install(t, earlier)
	fw.Require(t, fw.Equal("the short name", shortNames(t), "earlier"))
	in := fw.NewInstance(t, fw.OnePod)
	seeded, before := in.Seed(t), in.Incarnations(t)

	fw.Step(t, "an upgrade covers the CRDs and the agent", func(t *testing.T) {
		install(t, chart)
		fw.Require(t, fw.Equal("the short name", shortNames(t), "vk"))
		fw.AwaitLeader(t)
		expectWorkingOperator(t, releaseImage)
	})
	fw.Step(t, "an uninstall keeps the instances and the policy", func(t *testing.T) {
		helmUninstall(t, fw.OperatorNamespace, fw.OperatorName, fw.OperatorName)
		fw.Require(t, errors.Join(
			fw.Absent(fw.Kube.RbacV1().ClusterRoles().Get(ctx, fw.OperatorName, metav1.GetOptions{})),
			fw.Equal("that the instance is being deleted", in.Get(t).DeletionTimestamp != nil, false),
			fw.Matches("the answer to a bad option", fw.OrError("accepted", in.NS.EditSpec(t, fw.Valkeys, in.Name, "config: {port: 1}")), "sets this option itself")))
	})
	fw.Step(t, "a second install takes them up again", func(t *testing.T) {
		install(t, chart)
		in.Change(t, "config: {maxclients: 500}")
		fw.Require(t, in.NotRestartedSince(t, before))
		seeded.Verify(t)
		remove(t, in)
	})
}

func TestPackagingGoInstall(t *testing.T) {
	clone, bin := t.TempDir(), t.TempDir()
	runIn(t, "..", nil, "git", "clone", "--quiet", ".", clone)
	runIn(t, clone, []string{"GOBIN=" + bin}, "go", "install", "./cmd/...")
	for _, command := range fw.Must(os.ReadDir(filepath.Join(clone, "cmd")))(t) {
		fw.Must(os.Stat(filepath.Join(bin, command.Name())))(t)
	}
	for _, program := range []string{"valkeeper", "kubectl-valkey"} {
		fw.Require(t, fw.Matches("the version of "+program, fw.Must(fw.RunCommand(filepath.Join(bin, program), "--version"))(t), `\b(dev|v\d+\.\d+\.\d+)\b`))
	}
}
