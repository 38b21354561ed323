// Package support gathers what someone else needs in order to diagnose an instance, with no secret in it.
package support

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"sigs.k8s.io/yaml"

	"valkeeper.dev/valkeeper/pkg/plugin/redact"
)

// Bundle holds raw material. The only way out of it is Write, which redacts all of it.
type Bundle struct {
	title    string
	made     time.Time
	redactor *redact.Redactor

	mu      sync.Mutex
	objects map[string]redact.Object
	texts   map[string]string
	gaps    []string
}

// addObject takes anything that encodes as a JSON object.
func addObject[T any](b *Bundle, name string, value T) {
	var object redact.Object
	encoded, err := json.Marshal(value)
	if err == nil {
		decoder := json.NewDecoder(bytes.NewReader(encoded))
		decoder.UseNumber() // As floats, offsets and terms would lose digits.
		err = decoder.Decode(&object)
	}
	if b.missing(name, err) {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.objects[name+".yaml"] = object
}

func (b *Bundle) addText(name, text string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.texts[name] = text
}

// missing notes that something could not be had, if that is so. The rest is still worth having.
func (b *Bundle) missing(what string, err error) bool {
	if err == nil {
		return false
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.gaps = append(b.gaps, fmt.Sprintf("%s: %v", what, err))
	return true
}

// Gaps say what is not in the bundle, and why.
func (b *Bundle) Gaps() []string { return slices.Sorted(slices.Values(b.gaps)) }

func (b *Bundle) readme() string {
	text := b.title + "\nMade at " + b.made.UTC().Format(time.RFC3339) + ". Start with status.txt.\n\n" +
		"It holds no Secret's data. " + redact.Mask + " stands where a value was taken out because it might be a secret.\n"
	if len(b.gaps) > 0 {
		text += "\nLeft out:\n- " + strings.Join(b.Gaps(), "\n- ") + "\n"
	}
	return text
}

// files redacts the fields of every object before any text, because those fields teach the redactor what to look for.
func (b *Bundle) files() (map[string][]byte, error) {
	for _, object := range b.objects {
		b.redactor.Fields(object)
	}
	files := map[string][]byte{"README.txt": []byte(b.redactor.Text(b.readme()))}
	for name, text := range b.texts {
		files[name] = []byte(b.redactor.Text(text))
	}
	for name, object := range b.objects {
		var err error
		if files[name], err = yaml.Marshal(b.redactor.Strings(object)); err != nil {
			return nil, fmt.Errorf("encoding %s: %w", name, err)
		}
	}
	return files, nil
}

// Write writes a gzipped tar archive of one folder, and returns the number of files in it.
func (b *Bundle) Write(out io.Writer, folder string) (int, error) {
	files, err := b.files()
	if err != nil {
		return 0, err
	}
	zipped := gzip.NewWriter(out)
	archive := tar.NewWriter(zipped)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		header := &tar.Header{Name: path.Join(folder, name), Mode: 0o644, Size: int64(len(files[name])), ModTime: b.made.Truncate(time.Second)}
		if err := archive.WriteHeader(header); err != nil {
			return 0, err
		}
		if _, err := archive.Write(files[name]); err != nil {
			return 0, err
		}
	}
	return len(files), errors.Join(archive.Close(), zipped.Close())
}
