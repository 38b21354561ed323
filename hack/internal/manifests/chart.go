package manifests

import (
	"archive/tar"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"

	"valkeeper.dev/valkeeper/hack/internal/product"
)

const chartDir = "charts/valkeeper"

// PackChart writes the chart's archive, with a version and with an image, which has a tag, as its default.
// Unlike "helm package" it needs no Helm, and gives the same bytes each time.
func PackChart(out io.Writer, version product.Version, image string) error {
	colon := strings.LastIndex(image, ":")
	stamps := map[string][]edit{
		"Chart.yaml": {
			{`^version: .*`, "version: " + version.Semantic()},
			{`^appVersion: .*`, fmt.Sprintf("appVersion: %q", version)},
		},
		"values.yaml": {
			{`^  repository: .*`, fmt.Sprintf("  repository: %q", image[:colon])},
			{`^  tag: .*`, fmt.Sprintf("  tag: %q", image[colon+1:])},
		},
	}
	zipped := gzip.NewWriter(out)
	archive, chart := tar.NewWriter(zipped), os.DirFS(chartDir)
	err := fs.WalkDir(chart, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := fs.ReadFile(chart, name)
		if err != nil {
			return err
		}
		text, err := rewrite(string(content), stamps[name]...)
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		if err := archive.WriteHeader(&tar.Header{Name: path.Join(path.Base(chartDir), name), Mode: 0o644, Size: int64(len(text))}); err != nil {
			return err
		}
		_, err = io.WriteString(archive, text)
		return err
	})
	return errors.Join(err, archive.Close(), zipped.Close())
}
