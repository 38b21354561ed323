// Package manifests derives every other way to install the operator from the files in deploy/.
// It edits them as text, which keeps their comments, and works in the root of the checkout.
package manifests

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"valkeeper.dev/valkeeper/hack/internal/product"
)

// Files holds contents by path.
type Files map[string]string

// Write creates or replaces the files below dir.
func (f Files) Write(dir string) error {
	for name, content := range f {
		file := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(file, []byte(content), 0o644); err != nil {
			return err
		}
	}
	return nil
}

// MismatchError reports a source file that no longer has the text that is derived from or replaced.
type MismatchError struct{ Pattern string }

func (e *MismatchError) Error() string {
	return fmt.Sprintf("nothing in the manifests matches %q", e.Pattern)
}

// edit replaces every match of a pattern. The replacement may refer to groups.
type edit struct{ pattern, replacement string }

func rewrite(text string, edits ...edit) (string, error) {
	for _, e := range edits {
		pattern := regexp.MustCompile("(?m)" + e.pattern)
		if !pattern.MatchString(text) {
			return "", &MismatchError{Pattern: e.pattern}
		}
		text = pattern.ReplaceAllString(text, e.replacement)
	}
	return text, nil
}

// The parts of deploy/.
const (
	everything   = "deploy/*.yaml"
	definitions  = "deploy/[12]0-*.yaml"
	operatorOnly = "deploy/[34]0-*.yaml"
	monitoring   = "deploy/monitoring/*.yaml"
)

// Installers returns single files that install a version of the operator from an image.
func Installers(version product.Version, image string) (Files, error) {
	useImage := edit{regexp.QuoteMeta(product.Operator.Reference()), image}
	files := Files{}
	for _, installer := range []struct {
		name, sources string
		edits         []edit
	}{
		{"install.yaml", everything, []edit{useImage}},
		{"crds.yaml", definitions, nil},
		{"install-namespaced.yaml", operatorOnly, append([]edit{useImage}, toNamespaced...)},
	} {
		text, err := derive(installer.sources, installer.edits...)
		if err != nil {
			return nil, err
		}
		files[installer.name] = fmt.Sprintf("# Valkeeper %s\n%s", version, text)
	}
	return files, nil
}

// derive joins files in the order in which "kubectl apply -f" reads a folder, and edits the result.
func derive(glob string, edits ...edit) (string, error) {
	files, err := filepath.Glob(glob)
	if err != nil {
		return "", err
	}
	if len(files) == 0 {
		return "", &MismatchError{Pattern: glob}
	}
	var joined strings.Builder
	for _, file := range files {
		content, err := os.ReadFile(file)
		if err != nil {
			return "", err
		}
		fmt.Fprintf(&joined, "---\n%s\n", strings.TrimPrefix(strings.TrimSpace(string(content)), "---\n"))
	}
	text, err := rewrite(joined.String(), edits...)
	if err != nil {
		return "", fmt.Errorf("%s: %w", glob, err)
	}
	return text, nil
}
