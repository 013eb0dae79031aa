package migrations

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func terms(e ast.Expr) int {
	switch e := e.(type) {
	case *ast.ParenExpr:
		return terms(e.X)
	case *ast.UnaryExpr:
		return terms(e.X)
	case *ast.BinaryExpr:
		if e.Op == token.LAND || e.Op == token.LOR {
			return terms(e.X) + terms(e.Y)
		}
	}
	return 1
}

func isRunbook(f *ast.FuncDecl) bool {
	return f.Type.Results.NumFields() == 1 && types.ExprString(f.Type.Results.List[0].Type) == "[]plan.Phase"
}

// TestThePlannerStaysReadable holds two rules for which there is no linter.
func TestThePlannerStaysReadable(t *testing.T) {
	here, _ := filepath.Glob("*.go")
	deciding, _ := filepath.Glob("../internal/decide/*/*.go")
	files, runbooks := token.NewFileSet(), 0
	for _, name := range append(here, deciding...) {
		file, err := parser.ParseFile(files, name, nil, 0)
		require.NoError(t, err)
		ast.Inspect(file, func(node ast.Node) bool {
			switch node := node.(type) {
			case *ast.BinaryExpr:
				assert.Less(t, terms(node), 4, "%s: give a part of this condition a name", files.Position(node.Pos()))
			case *ast.FuncDecl:
				if isRunbook(node) {
					runbooks++
					assert.Len(t, node.Body.List, 1, "%s: a runbook is one flat list", files.Position(node.Pos()))
				}
			}
			return true
		})
	}
	require.GreaterOrEqual(t, runbooks, len(routes()))
}
