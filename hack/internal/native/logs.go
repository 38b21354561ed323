//go:build linux

package native

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

func openLog(m machine, name string) (*os.File, error) {
	return os.OpenFile(m.Path(name+".log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
}

// logTails quotes the end of every log, because a cluster that fails to start is removed with them.
func (p *Provider) logTails() string {
	const tailLines = 4
	var report strings.Builder
	files, _ := filepath.Glob(p.state.Path(machinesFolder, "*", "*.log"))
	for _, file := range files {
		content, err := os.ReadFile(file)
		if err != nil || len(content) == 0 {
			continue
		}
		lines := strings.Split(strings.TrimSpace(string(content)), "\n")
		fmt.Fprintf(&report, "\n--- %s\n%s", file, strings.Join(lines[max(0, len(lines)-tailLines):], "\n"))
	}
	return report.String()
}
