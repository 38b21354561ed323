package lifecycle

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// executors are the files, below pkg, that may change a finalizer or open a Service.
var executors = []string{
	"internal/reconcile/effects.go",
	"controller/instance/effects.go",
	"controller/user/effects.go",
	"controller/backup/effects.go",
	"controller/kube/writer.go", // It has the patch that the others send.
	"plugin/release.go",         // A person runs it, after the operator has been removed.
}

// isEffect reports whether code changes a finalizer or opens a Service.
func isEffect(node ast.Node) bool {
	nameOf := func(expression ast.Expr) string {
		switch named := expression.(type) {
		case *ast.SelectorExpr:
			return named.Sel.Name
		case *ast.Ident:
			return named.Name
		}
		return ""
	}
	switch node := node.(type) {
	case *ast.SelectorExpr:
		onlyNamesTheEffect := nameOf(node.X) == "lifecycle"
		return !onlyNamesTheEffect && slices.Contains([]string{"SetFinalizer", "SetFinalizers", "OpenServices"}, node.Sel.Name)
	case *ast.KeyValueExpr:
		return nameOf(node.Key) == "Finalizers"
	case *ast.AssignStmt:
		return slices.ContainsFunc(node.Lhs, func(target ast.Expr) bool { return nameOf(target) == "Finalizers" })
	case *ast.CallExpr:
		return nameOf(node.Fun) == "ClientServices" && nameOf(node.Args[0]) != "false"
	}
	return false
}

func TestOnlyExecutorsChangeFinalizersOrOpenServices(t *testing.T) {
	files, unused := token.NewFileSet(), slices.Clone(executors)
	err := filepath.WalkDir("..", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(files, path, nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		name := strings.TrimPrefix(filepath.ToSlash(path), "../")
		for node := range ast.Preorder(file) {
			switch {
			case !isEffect(node):
			case slices.Contains(executors, name):
				unused = slices.DeleteFunc(unused, func(executor string) bool { return executor == name })
			default:
				t.Errorf("%s changes a finalizer or opens a Service: make that an effect of a transition", files.Position(node.Pos()))
			}
		}
		return nil
	})
	if err != nil || len(unused) > 0 {
		t.Errorf("found no effect in %v: %v", unused, err)
	}
}
