//go:build linux

package native

import (
	"bytes"
	"embed"
	"io/fs"
	"os"
	"path/filepath"
	"text/template"

	"valkeeper.dev/valkeeper/hack/internal/addons"
	"valkeeper.dev/valkeeper/hack/internal/cluster"
	"valkeeper.dev/valkeeper/hack/internal/nodeimage"
)

//go:embed templates
var templates embed.FS

var templateConstants = template.FuncMap{
	"auditPolicy":      func() string { return cluster.AuditPolicy },
	"containerdSocket": func() string { return containerdSocket },
	"pauseImage":       func() string { return nodeimage.PauseName },
	"provisioner":      func() string { return addons.Provisioner },
}

// renderFiles fills a machine's folder from the tree of templates for its role.
func renderFiles(m machine) error {
	root := "templates/node"
	if m.Number == hubNumber {
		root = "templates/control-plane"
	}
	return fs.WalkDir(templates, root, func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		target := m.Path(name[len(root):])
		if entry.IsDir() {
			return os.MkdirAll(target, 0o700)
		}
		parsed, err := template.New(entry.Name()).Funcs(templateConstants).ParseFS(templates, name)
		if err != nil {
			return err
		}
		var content bytes.Buffer
		if err := parsed.Execute(&content, m); err != nil {
			return err
		}
		mode := fs.FileMode(0o600)
		if filepath.Dir(target) == m.Path("bin") {
			mode = 0o700
		}
		return os.WriteFile(target, content.Bytes(), mode)
	})
}
