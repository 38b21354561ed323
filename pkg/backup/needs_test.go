package backup

import (
	"bytes"
	"context"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// refusalOf returns the output of a real server with one database that fails to start on the snapshot.
func refusalOf(t *testing.T, snapshot []byte) string {
	t.Helper()
	binary, folder := os.Getenv("VALKEY_SERVER"), t.TempDir()
	if binary == "" && os.Getenv("CI") == "" {
		t.Skip("set VALKEY_SERVER to the path of a valkey-server")
	}
	if err := os.WriteFile(filepath.Join(folder, "dump.rdb"), snapshot, 0o600); err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	server := exec.CommandContext(ctx, binary, "--port", "0", "--unixsocket", "sock", "--databases", "1")
	server.Dir = folder
	output, err := server.CombinedOutput()
	if len(output) == 0 || ctx.Err() != nil {
		t.Fatalf("the server did not refuse the snapshot: %v\n%s", err, output)
	}
	return string(output)
}

func TestAServersRefusalGetsAKeyAndAFix(t *testing.T) {
	for file, says := range map[string]string{
		"modules.rdb":   `the key "vectors" is of the module type vectorset: add a module`,
		"redis-7.2.rdb": `the key "elsewhere" is in database 3, which the server does not have: set config.databases to 4`,
	} {
		var snapshot bytes.Buffer
		c := newConversion([]io.Writer{&snapshot}, "9.1.0")
		if err := c.add(file, strings.NewReader(realFile(t, file))); err != nil {
			t.Fatal(err)
		}
		if _, err := c.finish(false); err != nil {
			t.Fatal(err)
		}
		if got := c.needs.explain(refusalOf(t, snapshot.Bytes())); !strings.HasPrefix(got, says) {
			t.Errorf("%s: got %s", file, got)
		}
		if got := c.needs.explain("out of memory"); got != "out of memory" {
			t.Errorf("%s: another refusal became %s", file, got)
		}
	}
}
