package rdb

import (
	"bytes"
	"regexp"
	"slices"
	"strings"
	"testing"

	"valkeeper.dev/valkeeper/pkg/protocol"
)

func repackAll(entries []Entry, to Packing) (repacked []Entry) {
	for _, e := range entries {
		repacked = append(repacked, e.Repack(to))
	}
	return repacked
}

func TestDisputedElementsSuitTheServer(t *testing.T) {
	s := startServer(t)
	version := regexp.MustCompile(`valkey_version:(\S+)`).FindStringSubmatch(s.do("INFO", "server"))[1]
	sizes := strings.NewReplacer("SMALL", strings.Repeat("x", 16378), "LARGE", strings.Repeat("x", 2097146))
	for line := range strings.Lines(string(fixture(t, "disputed.txt"))) {
		s.do(strings.Fields(sizes.Replace(line))...)
	}
	before := s.contents()
	s.do("HPEXPIREAT", "hash", "7258118400000", "FIELDS", "1", "after")
	for file, want := range map[string][]string{"disputed-7.2.rdb": before, "disputed-8.8.rdb": s.contents()} {
		// The detour makes both directions of the change, whichever packing the file and the server have.
		entries := repackAll(repackAll(mustRead(t, fixture(t, file)), Tight), Padded)
		s.load(repackAll(entries, PackingOf(protocol.ServerVersion(version))))
		if got := s.contents(); !slices.Equal(got, want) {
			t.Errorf("%s: got\n%s\nwant\n%s", file, strings.Join(got, "\n"), strings.Join(want, "\n"))
		}
	}
}

func TestRepackingGivesWhatAnOlderServerWrites(t *testing.T) {
	set := func(file string) Entry {
		entries := mustRead(t, fixture(t, file))
		return entries[slices.IndexFunc(entries, func(e Entry) bool { return string(e.Key) == "set" })]
	}
	unpacked := func(e Entry) []byte { return (&input{buf: e.value}).appendString(nil) }
	older, newer := set("disputed-7.2.rdb"), set("disputed-8.8.rdb")
	if bytes.Equal(unpacked(older), unpacked(newer)) {
		t.Fatal("the files do not differ")
	}
	if !bytes.Equal(unpacked(newer.Repack(PackingOf("9.0.3"))), unpacked(older)) {
		t.Error("the listpack is not the older server's")
	}
	if kept := older.Repack(Padded); &kept.value[0] != &older.value[0] {
		t.Error("a value that needs no change was copied")
	}
}

// FuzzRepack checks that a changed listpack needs no second change, and that the change can be undone.
func FuzzRepack(f *testing.F) {
	f.Add([]byte("\x01\x01\x81a\x02\xf1ab\x03"), []byte("\x7f\xff\xc1\x00\x02\xff"))
	f.Add([]byte("\xe0\x01a\x03"), []byte("\x00\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, before, after []byte) {
		listpack := slices.Concat(make([]byte, listpackHeaderSize), before, []byte("\xf0\xfa\x3f\x00\x00"), make([]byte, 16378), after)
		tight := repack(listpack, Tight)
		if tight != nil && repack(tight, Tight) != nil {
			t.Error("it is changed twice")
		}
		if padded := repack(listpack, Padded); padded != nil && len(repack(padded, Tight)) > len(listpack) {
			t.Error("the padding stays")
		}
	})
}
