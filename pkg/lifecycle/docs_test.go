package lifecycle

import (
	"os"
	"strings"
	"testing"
)

func TestArchitecturePageShowsTheMachines(t *testing.T) {
	page, err := os.ReadFile("../../docs/architecture.md")
	if err != nil {
		t.Error(err)
	}
	for _, draw := range []func() (string, error){Diagram, UserDiagram, BackupDiagram, SourceDiagram} {
		diagram, err := draw()
		if err != nil {
			t.Fatal(err)
		}
		if block := "```mermaid\n" + diagram + "```"; !strings.Contains(string(page), block) {
			t.Errorf("docs/architecture.md must contain:\n%s", block)
		}
	}
}
