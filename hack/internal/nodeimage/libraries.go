package nodeimage

import (
	"debug/elf"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"valkeeper.dev/valkeeper/hack/internal/oci"
)

// linkage is what the kernel and the dynamic loader need to run a file.
type linkage struct {
	loader    string
	libraries []string
}

func readLinkage(file string) (linkage, error) {
	binary, err := elf.Open(file)
	if err != nil {
		return linkage{}, fmt.Errorf("read %s: %w", file, err)
	}
	defer binary.Close()

	var result linkage
	for _, segment := range binary.Progs {
		if segment.Type == elf.PT_INTERP {
			loader, err := io.ReadAll(segment.Open())
			if err != nil {
				return linkage{}, err
			}
			result.loader = strings.TrimRight(string(loader), "\x00")
		}
	}
	result.libraries, err = binary.ImportedLibraries()
	return result, err
}

// Loader returns the dynamic loader of a program, from the first of dirs that has it.
func Loader(program string, dirs []string) (string, error) {
	needs, err := readLinkage(program)
	if err != nil {
		return "", err
	}
	return findFile(dirs, path.Base(needs.loader))
}

// sharedLibraries returns the loader and every library that the programs need, each from the first of dirs that has it.
func sharedLibraries(programs, dirs []string) ([]oci.Entry, error) {
	var entries []oci.Entry
	seen := map[string]bool{}
	var include func(target string) error
	includeNeeds := func(file string) error {
		needs, err := readLinkage(file)
		if err != nil {
			return err
		}
		for _, library := range needs.libraries {
			if err := include(path.Join("/usr/lib", library)); err != nil {
				return err
			}
		}
		return include(needs.loader)
	}
	include = func(target string) error {
		if target == "" || seen[target] {
			return nil
		}
		seen[target] = true
		source, err := findFile(dirs, path.Base(target))
		if err != nil {
			return err
		}
		entries = append(entries, oci.Entry{Path: target, Source: source})
		return includeNeeds(source)
	}

	for _, program := range programs {
		if err := includeNeeds(program); err != nil {
			return nil, err
		}
	}
	// glibc opens this one at run time, to cancel a thread or print a backtrace.
	if err := include("/usr/lib/libgcc_s.so.1"); err != nil {
		return nil, err
	}
	return entries, nil
}

func findFile(dirs []string, name string) (string, error) {
	for _, dir := range dirs {
		file := filepath.Join(dir, name)
		if _, err := os.Stat(file); err == nil {
			return file, nil
		}
	}
	return "", fmt.Errorf("find %s in %s: %w", name, strings.Join(dirs, ", "), fs.ErrNotExist)
}
