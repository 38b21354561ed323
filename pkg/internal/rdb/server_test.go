package rdb

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"valkeeper.dev/valkeeper/internal/servertest"
)

type server struct {
	t   *testing.T
	run servertest.Server
}

func startServer(t *testing.T) server {
	return server{t, servertest.Start(t, []byte("enable-debug-command yes\nsave \"\""))}
}

// do returns the answer as text, in which maps are sorted.
func (s server) do(args ...string) string {
	s.t.Helper()
	answer, err := s.run(args...).ToAny()
	if err != nil {
		s.t.Fatalf("%.60q: %v", args, err)
	}
	return fmt.Sprint(answer)
}

func (s server) sorted(args ...string) []string {
	s.t.Helper()
	words, err := s.run(args...).AsStrSlice()
	if err != nil {
		s.t.Fatalf("%q: %v", args, err)
	}
	slices.Sort(words)
	return words
}

// play runs the commands that a snapshot was made with.
func (s server) play(scripts ...string) {
	s.t.Helper()
	for _, script := range scripts {
		for line := range strings.Lines(string(fixture(s.t, script))) {
			s.do(strings.Fields(line)...)
		}
	}
}

// contents has the server's own digest of each value, and what that leaves out: expiries and consumer groups.
func (s server) contents() (lines []string) {
	s.t.Helper()
	for _, db := range []string{"3", "0"} {
		s.do("SELECT", db)
		for _, key := range s.sorted("KEYS", "*") {
			line := []string{db, key, s.do("DEBUG", "DIGEST-VALUE", key), s.do("PEXPIRETIME", key)}
			switch s.do("TYPE", key) {
			case "hash":
				for _, field := range s.sorted("HKEYS", key) {
					line = append(line, field, s.do("HPEXPIRETIME", key, "FIELDS", "1", field))
				}
			case "stream":
				line = append(line, s.groups(key)...)
			}
			lines = append(lines, strings.Join(line, " "))
		}
	}
	return lines
}

func (s server) groups(key string) (words []string) {
	s.t.Helper()
	groups, err := s.run("XINFO", "GROUPS", key).ToArray()
	if err != nil {
		s.t.Fatal(err)
	}
	for _, group := range groups {
		fields, _ := group.AsMap()
		nameField, last, consumers := fields["name"], fields["last-delivered-id"], fields["consumers"]
		name, _ := nameField.ToString()
		words = append(words, name, last.String(), consumers.String(), s.do("XPENDING", key, name))
	}
	return words
}

func (s server) snapshotFile() string {
	s.t.Helper()
	config, err := s.run("CONFIG", "GET", "dir").AsStrMap()
	if err != nil {
		s.t.Fatal(err)
	}
	return filepath.Join(config["dir"], "dump.rdb")
}

func (s server) restore(entries []Entry) {
	s.t.Helper()
	for _, e := range entries {
		if e.Kind == Function {
			s.do("FUNCTION", "RESTORE", string(e.AppendDump(nil)))
			continue
		}
		s.do("SELECT", strconv.Itoa(e.DB))
		s.do("RESTORE", string(e.Key), strconv.FormatInt(e.ExpireAt, 10), string(e.AppendDump(nil)), "ABSTTL")
	}
}

func (s server) load(entries []Entry) {
	s.t.Helper()
	if err := os.WriteFile(s.snapshotFile(), rewrite(s.t, entries), 0o600); err != nil {
		s.t.Fatal(err)
	}
	s.do("DEBUG", "RELOAD", "NOSAVE")
}

func TestValkeyGetsWhatTheSourceHeld(t *testing.T) {
	s := startServer(t)
	s.play("common.txt")
	common := s.contents()
	s.play("expiry.txt")
	all := s.contents()
	s.do("SAVE")
	ofValkey, err := os.ReadFile(s.snapshotFile())
	if err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct {
		snapshot []byte
		want     []string
		greets   bool
	}{
		"Redis 6.2": {fixture(t, "redis-6.2.rdb"), common, false},
		"Redis 7.2": {fixture(t, "redis-7.2.rdb"), common, true},
		"Redis 7.4": {fixture(t, "redis-7.4.rdb"), all, true},
		"Redis 8.6": {fixture(t, "redis-8.6.rdb"), all, true},
		"Redis 8.8": {fixture(t, "redis-8.8.rdb"), all, true},
		"Valkey":    {ofValkey, all, false},
	} {
		for way, put := range map[string]func(server, []Entry){"RESTORE": server.restore, "a file": server.load} {
			t.Run(name+" by "+way, func(t *testing.T) {
				s := server{t, s.run}
				s.do("FLUSHALL")
				s.do("FUNCTION", "FLUSH")
				put(s, mustRead(t, c.snapshot))
				if got := s.contents(); !slices.Equal(got, c.want) {
					t.Errorf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(c.want, "\n"))
				}
				if c.greets && s.do("FCALL", "greet", "0") != "hello" {
					t.Error("the function has changed")
				}
			})
		}
	}
}

func TestStreamsLoadWithoutTheirDeduplication(t *testing.T) {
	s := startServer(t)
	want := map[string]string{"deduplicated": "the deduplication records of XADD IDMP", "tuned": "the deduplication settings of XCFGSET"}
	for _, file := range []string{"idmp-8.6.rdb", "idmp-8.8.rdb"} {
		entries := mustRead(t, fixture(t, file))
		s.load(entries)
		for _, e := range entries {
			if e.Dropped != want[string(e.Key)] {
				t.Errorf("%s: %s lost %q", file, e.Key, e.Dropped)
			}
		}
		for key := range want {
			if got := s.do("XRANGE", key, "-", "+"); !strings.HasSuffix(got, "[a b]]]") {
				t.Errorf("%s: %s holds %s", file, key, got)
			}
		}
	}
}

func TestRestampedPayloadsSuitValkey8(t *testing.T) {
	s := startServer(t)
	s.do("RPUSH", "list", "a", "b")
	s.do("FUNCTION", "LOAD", "#!lua name=one\nredis.register_function('one', function() return 1 end)")
	value, err := Restamp([]byte(s.do("DUMP", "list")), Tight)
	if err != nil {
		t.Fatal(err)
	}
	functions, err := RestampFunctions([]byte(s.do("FUNCTION", "DUMP")))
	if err != nil {
		t.Fatal(err)
	}
	for _, payload := range [][]byte{value, functions} {
		if !bytes.HasPrefix(payload[len(payload)-footerSize:], []byte{11, 0}) {
			t.Errorf("%x is not of format 11", payload)
		}
	}
	s.do("RESTORE", "copy", "0", string(value))
	s.do("FUNCTION", "FLUSH")
	s.do("FUNCTION", "RESTORE", string(functions))
	if got := s.do("LRANGE", "copy", "0", "-1") + s.do("FCALL", "one", "0"); got != "[a b]1" {
		t.Errorf("got %s", got)
	}
}
