package valkey

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// serverBinary also moves the test into an empty folder, since a socket's path must be short.
func serverBinary(t *testing.T) string {
	t.Helper()
	binary := os.Getenv("VALKEY_SERVER")
	if binary == "" && os.Getenv("CI") == "" {
		t.Skip("set VALKEY_SERVER to the path of a valkey-server")
	}
	t.Chdir(t.TempDir())
	return binary
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// boot starts a server on a unix socket. It returns a connection, or else the output of a server that gave up.
func boot(t *testing.T, binary string, options map[string]string) (*Conn, string) {
	t.Helper()
	var file ConfFile
	file.AddOptions(map[string]string{"port": "0", "unixsocket": "sock"})
	file.AddOptions(options)
	must(t, os.WriteFile("conf", file.Bytes(), 0o600))
	var output bytes.Buffer
	cmd := exec.CommandContext(t.Context(), binary, "conf")
	cmd.Stdout, cmd.Stderr = &output, &output
	must(t, cmd.Start())
	done := make(chan struct{})
	go func() { _ = cmd.Wait(); close(done) }()
	conn := Connect(Target{Network: "unix", Address: "sock"})
	t.Cleanup(func() { conn.Close(); <-done })
	for range 2000 {
		select {
		case <-done:
			return nil, output.String()
		case <-time.After(10 * time.Millisecond):
		}
		if info, err := conn.Info(t.Context()); err == nil && !info.Loading {
			return conn, ""
		}
	}
	t.Fatal("the server neither answers nor ends")
	return nil, ""
}

func running(t *testing.T, options map[string]string) *Conn {
	t.Helper()
	conn, output := boot(t, serverBinary(t), options)
	if conn == nil {
		t.Fatal(output)
	}
	return conn
}

func TestValuesNeverBecomeDirectives(t *testing.T) {
	for _, value := range []string{"a\nmaxclients 77", "a\"\r\nmaxclients \"77", `a\" "b`, `a\`, `\x41\n`, "'a' # b", " é\xff\t", ""} {
		t.Run("", func(t *testing.T) {
			got, err := running(t, map[string]string{"syslog-ident": value, "maxclients": "55"}).Options(t.Context(), "syslog-ident", "maxclients")
			if err != nil || got["syslog-ident"] != value || got["maxclients"] != "55" {
				t.Errorf("%q gives %q, %v", value, got, err)
			}
		})
	}
}

func TestValuesOfSeveralWords(t *testing.T) {
	options := map[string]string{
		"save": "900 1 300 10", "client-output-buffer-limit": "pubsub 3 2 1", "oom-score-adj-values": "1 2 3",
		"latency-tracking-info-percentiles": "50 90", "shutdown-on-sigterm": "save force",
	}
	conn := running(t, options)
	for name, want := range options {
		if got, err := conn.Options(t.Context(), name); err != nil || !strings.HasSuffix(got[name], want) {
			t.Errorf("%s is %q, %v", name, got, err)
		}
	}
}

func TestComplaints(t *testing.T) {
	const (
		manifest = "appendonlydir/appendonly.aof.manifest"
		log      = "appendonlydir/appendonly.aof.1.incr.aof"
		listing  = "file appendonly.aof.1.incr.aof seq 1 type i\n"
	)
	type texts = map[string]string
	aof := texts{"appendonly": "yes"}
	for name, c := range map[string]struct {
		options, files texts
		says           string
		ofData         bool
	}{
		"unknown option":   {texts{"no-such": "1"}, nil, "no-such", false},
		"bad value":        {texts{"hz": "fast"}, nil, "integer", false},
		"missing module":   {texts{"loadmodule": "./none.so"}, nil, "none.so", false},
		"foreign snapshot": {nil, texts{"dump.rdb": "not a snapshot"}, "signature", true},
		"short snapshot":   {nil, texts{"dump.rdb": "REDIS0011\x00\x05ab"}, "", true},
		"bad checksum":     {nil, texts{"dump.rdb": "REDIS0011\xff12345678"}, "", true},
		"newer snapshot":   {nil, texts{"dump.rdb": "VALKEY999\xff"}, "version", false},
		"garbled log":      {aof, texts{manifest: listing, log: "garbage\r\n"}, "Bad file format", true},
		"missing log":      {aof, texts{manifest: listing}, "No such file", true},
		"garbled manifest": {aof, texts{manifest: "garbage\n"}, "manifest", true},
	} {
		t.Run(name, func(t *testing.T) {
			binary := serverBinary(t)
			for path, content := range c.files {
				must(t, os.MkdirAll(filepath.Dir(path), 0o700))
				must(t, os.WriteFile(path, []byte(content), 0o600))
			}
			_, output := boot(t, binary, c.options)
			if got := Complaint(output); got == "" || !strings.Contains(got, c.says) || ComplainsOfData(output) != c.ofData {
				t.Errorf("the complaint is %q, of data: %v, in:\n%s", got, ComplainsOfData(output), output)
			}
		})
	}
}

func TestLiveServer(t *testing.T) {
	conn, ctx := running(t, nil), t.Context()
	for _, command := range []string{"SET a 1", "SET b 1", "COPY a a DB 1"} {
		must(t, conn.run(ctx, strings.Fields(command)...))
	}
	if info, err := conn.Info(ctx); err != nil || !info.Primary || info.Keys != 3 || len(info.Stream) != 40 || info.UsedMemory <= 0 || info.AOFEnabled {
		t.Errorf("INFO gives %+v, %v", info, err)
	}
	if err := conn.SetOptions(ctx, map[string]string{"databases": "3"}); !errors.Is(err, ErrImmutable) {
		t.Errorf("setting an immutable option gives %v", err)
	}
	stranger := Connect(Target{Network: "unix", Address: "sock", Username: "no-one", Password: "password"})
	defer stranger.Close()
	if _, err := stranger.Info(ctx); !errors.Is(err, ErrLockedOut) {
		t.Errorf("a wrong password gives %v", err)
	}
	admin, err := conn.AdminCommands(ctx)
	if err != nil || !admin["config"] || !admin["client|kill"] || admin["client"] || admin["get"] {
		t.Errorf("the administrative commands are %v, %v", admin, err)
	}
	version, err := exec.CommandContext(ctx, os.Getenv("VALKEY_SERVER"), "--version").Output()
	if err != nil || ParseVersion(string(version)).Major() < 8 {
		t.Errorf("%q reads as %q, %v", version, ParseVersion(string(version)), err)
	}
}
