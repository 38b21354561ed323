package framework

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/tools/clientcmd"
)

// Guide follows a page of docs/guides as its reader would, so that the page cannot drift from the product.
//
// A section is the fenced blocks between one heading and the next. The line `<!-- test: NAME -->` before a block moves
// that block to the section NAME. The test fails if it leaves out a yaml or sh block, unless that is in the section
// "not run".
type Guide struct {
	ns     *Namespace
	page   string
	blocks []*guideBlock
	env    []string
	// kubeconfig is the path of the reader's.
	kubeconfig string
	// Dir is the reader's working directory.
	Dir string
}

type guideBlock struct {
	section, language, text string
	line                    int
	used                    bool
}

var (
	guideHeading = regexp.MustCompile(`^#+ (.+)`)
	guideMarker  = regexp.MustCompile(`^\s*<!-- test: (.+) -->`)
	guideFence   = regexp.MustCompile("^( *)```(\\w*)")
	guideFile    = regexp.MustCompile(`^# ([\w./-]+\.\w+)\n`)
)

// Guide reads docs/guides/PAGE. The replacements are pairs of old and new text, for what a reader would fill in, such as
// an image or a bucket. Commands find kubectl and the plugin on PATH, and default to this namespace.
func (ns *Namespace) Guide(t testing.TB, page string, replacements ...string) *Guide {
	t.Helper()
	text := string(Must(os.ReadFile(filepath.Join("..", "docs", "guides", page)))(t))
	g := &Guide{ns: ns, page: page, Dir: t.TempDir(), blocks: fencedBlocks(strings.NewReplacer(replacements...).Replace(text))}

	home, config := t.TempDir(), Must(clientcmd.LoadFromFile(connections[ns.site].kubeconfig))(t)
	Require(t, clientcmd.ResolveLocalPaths(config))
	config.Contexts[config.CurrentContext].Namespace = ns.Name
	g.kubeconfig = filepath.Join(home, "kubeconfig")
	Require(t, clientcmd.WriteToFile(*config, g.kubeconfig))
	Require(t, os.Symlink(os.Getenv("VALKEEPER_KUBECTL"), filepath.Join(home, "kubectl")))
	path := strings.Join([]string{home, Must(PluginFolder())(t), os.Getenv("PATH")}, string(os.PathListSeparator))
	g.env = append(os.Environ(), "KUBECONFIG="+g.kubeconfig, "KUBECACHEDIR="+KubectlHome, "KUBERC=off", "PATH="+path)

	t.Cleanup(func() {
		if t.Failed() || t.Skipped() {
			return
		}
		for _, block := range g.blocks {
			if !block.used && block.section != "not run" && (block.language == "yaml" || block.language == "sh") {
				t.Errorf("%s:%d: the test leaves out this block of %q", page, block.line, block.section)
			}
		}
	})
	return g
}

// AddContext gives the reader a context of that name, which leads to the namespace in whichever cluster it is.
func (g *Guide) AddContext(t testing.TB, name string, ns *Namespace) {
	t.Helper()
	config, from := Must(clientcmd.LoadFromFile(g.kubeconfig))(t), Must(clientcmd.LoadFromFile(connections[ns.site].kubeconfig))(t)
	current := from.Contexts[from.CurrentContext]
	config.Clusters[name], config.AuthInfos[name] = from.Clusters[current.Cluster], from.AuthInfos[current.AuthInfo]
	current.Cluster, current.AuthInfo, current.Namespace = name, name, ns.Name
	config.Contexts[name] = current
	Require(t, clientcmd.WriteToFile(*config, g.kubeconfig))
}

func fencedBlocks(page string) []*guideBlock {
	var blocks []*guideBlock
	var open *guideBlock
	var heading, section, indent string
	for i, line := range slices.Collect(strings.Lines(page)) {
		fence := guideFence.FindStringSubmatch(line)
		switch {
		case open != nil && fence != nil:
			blocks, open, section = append(blocks, open), nil, heading
		case open != nil:
			open.text += strings.TrimPrefix(line, indent)
		case fence != nil:
			open, indent = &guideBlock{section: section, language: fence[2], line: i + 1}, fence[1]
		case guideHeading.MatchString(line):
			heading = guideHeading.FindStringSubmatch(line)[1]
			section = heading
		case guideMarker.MatchString(line):
			section = guideMarker.FindStringSubmatch(line)[1]
		}
	}
	return blocks
}

// Follow carries out the blocks of a section in order, and returns what they print. A block that begins with a comment
// such as "# cache.yaml" is saved under that name. Otherwise yaml is applied, sh is run, and other languages are ignored.
func (g *Guide) Follow(t testing.TB, section string) string {
	t.Helper()
	return Must(g.Try(t, section))(t)
}

// Try is Follow for a section that may fail. It stops at the first error, which includes the standard error.
func (g *Guide) Try(t testing.TB, section string) (string, error) {
	t.Helper()
	var printed strings.Builder
	for _, block := range g.section(t, section) {
		block.used = true
		out, err := g.carryOut(t, block)
		printed.WriteString(out)
		if err != nil {
			return printed.String(), fmt.Errorf("%s:%d: %w", g.page, block.line, err)
		}
	}
	return printed.String(), nil
}

func (g *Guide) carryOut(t testing.TB, block *guideBlock) (string, error) {
	t.Helper()
	switch file := guideFile.FindStringSubmatch(block.text); {
	case file != nil:
		g.Save(t, file[1], block.text)
	case block.language == "yaml":
		return g.ns.site.kubectl(block.text, "--namespace", g.ns.Name, "apply", "--filename", "-")
	case block.language == "sh":
		return g.Shell(block.text)
	}
	return "", nil
}

// Text returns the section's only block in that language, for a test that uses it in a way of its own: a fragment of a
// spec, say, or output to compare with.
func (g *Guide) Text(t testing.TB, section, language string) string {
	t.Helper()
	blocks := slices.DeleteFunc(g.section(t, section), func(block *guideBlock) bool { return block.language != language })
	if len(blocks) != 1 {
		t.Fatalf("%q of %s has %d %s blocks, want one", section, g.page, len(blocks), language)
	}
	blocks[0].used = true
	return blocks[0].text
}

func (g *Guide) section(t testing.TB, name string) []*guideBlock {
	t.Helper()
	blocks := slices.DeleteFunc(slices.Clone(g.blocks), func(block *guideBlock) bool { return block.section != name })
	if len(blocks) == 0 {
		t.Fatalf("%s has no block in a section %q", g.page, name)
	}
	return blocks
}

// Save writes a file below the working directory.
func (g *Guide) Save(t testing.TB, name, text string) {
	t.Helper()
	file := filepath.Join(g.Dir, name)
	Require(t, os.MkdirAll(filepath.Dir(file), 0o755))
	Require(t, os.WriteFile(file, []byte(text), 0o644))
}

// Shell runs a script as the reader, until a command fails, and returns its standard output. Each script has a shell
// of its own, so variables do not carry over.
func (g *Guide) Shell(script string) (string, error) {
	limit, cancel := context.WithTimeout(ctx, CommandTimeout)
	defer cancel()
	var stderr strings.Builder
	cmd := exec.CommandContext(limit, "bash", "-euo", "pipefail", "-c", script)
	cmd.Dir, cmd.Env, cmd.Stderr, cmd.WaitDelay = g.Dir, g.env, &stderr, time.Second
	out, err := cmd.Output()
	if err != nil {
		return string(out), fmt.Errorf("%s: %w:\n%s%s", strings.TrimSpace(script), err, out, &stderr)
	}
	return string(out), nil
}

// Leave excuses sections that another test follows.
func (g *Guide) Leave(t testing.TB, sections ...string) {
	t.Helper()
	for _, section := range sections {
		for _, block := range g.section(t, section) {
			block.used = true
		}
	}
}
