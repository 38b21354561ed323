package main

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// changedOnPurpose lists the constants whose values may differ from the previous release's.
var changedOnPurpose = []string{
	// It follows Valkey's patch releases. An existing instance keeps the image that it was created with.
	"./pkg/spec.DefaultImage",
}

// aliasFile is where a package keeps its earlier names.
const aliasFile = "deprecated.go"

// aliases maps the earlier name of a type to its current one. Both are qualified by their import paths.
type aliases map[string]string

// incompatibilities returns the lines of apidiff's report that really break a caller.
func incompatibilities(report string, renamed aliases) []string {
	var broken []string
	for line := range strings.Lines(report) {
		line = strings.TrimSpace(line)
		name, change, _ := strings.Cut(strings.TrimPrefix(line, "- "), ": ")
		intended := slices.Contains(changedOnPurpose, name) && strings.HasPrefix(change, "value changed ")
		if line != "" && !intended && !renamed.explain(change) {
			broken = append(broken, line)
		}
	}
	return broken
}

var (
	typeChange    = regexp.MustCompile(`^changed from (.+) to (.+)$`)
	qualifiedName = regexp.MustCompile(`[\w./-]+\.\w+`)
)

// explain reports whether a change only spells the same type differently. apidiff compares the types of other
// packages by name, so it reports a renamed type at each use there, even if the old name remains as an alias.
func (a aliases) explain(change string) bool {
	match := typeChange.FindStringSubmatch(change)
	return match != nil && match[1] != match[2] && a.resolve(match[1]) == a.resolve(match[2])
}

func (a aliases) resolve(typeText string) string {
	return qualifiedName.ReplaceAllStringFunc(typeText, func(name string) string {
		variadic := name[:len(name)-len(strings.TrimLeft(name, "."))]
		if current, found := a[name[len(variadic):]]; found {
			return variadic + current
		}
		return name
	})
}

// readAliases collects the type aliases in every aliasFile below pkg.
func readAliases(checkout fs.FS) (aliases, error) {
	all := aliases{}
	err := fs.WalkDir(checkout, "pkg", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Name() != aliasFile {
			return err
		}
		source, err := fs.ReadFile(checkout, name)
		if err != nil {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, source, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		all.add(path.Join(module, path.Dir(name)), file)
		return nil
	})
	return all, err
}

func (a aliases) add(importPath string, file *ast.File) {
	for node := range ast.Preorder(file) {
		spec, isType := node.(*ast.TypeSpec)
		if !isType || !spec.Assign.IsValid() {
			continue
		}
		earlier := importPath + "." + spec.Name.Name
		switch target := spec.Type.(type) {
		case *ast.Ident:
			a[earlier] = importPath + "." + target.Name
		case *ast.SelectorExpr:
			a[earlier] = importedAs(file, target.X.(*ast.Ident).Name) + "." + target.Sel.Name
		}
	}
}

// importedAs returns the path of the package that the file calls by that name.
func importedAs(file *ast.File, name string) string {
	for _, spec := range file.Imports {
		importPath, _ := strconv.Unquote(spec.Path.Value) // The parser has checked it.
		local := path.Base(importPath)
		if spec.Name != nil {
			local = spec.Name.Name
		}
		if local == name {
			return importPath
		}
	}
	return name
}
