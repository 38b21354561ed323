package rdb

import (
	"bytes"
	"encoding/binary"
	"path/filepath"
	"reflect"
	"testing"
)

func snapshots(f *testing.F) (all [][]byte) {
	files, err := filepath.Glob("testdata/*.rdb")
	if err != nil || len(files) == 0 {
		f.Fatalf("no snapshots: %v", err)
	}
	for _, file := range files {
		all = append(all, fixture(f, filepath.Base(file)))
	}
	return all
}

// FuzzReader checks that whatever is read, even before an error, can be written and read again unchanged.
func FuzzReader(f *testing.F) {
	for _, snapshot := range snapshots(f) {
		f.Add(snapshot)
	}
	f.Fuzz(func(t *testing.T, snapshot []byte) {
		entries, _ := readAll(bytes.NewReader(snapshot))
		for i := range entries {
			entries[i].Dropped = ""
			entries[i] = entries[i].Repack(Packing(i % 2))
		}
		if again := mustRead(t, rewrite(t, entries)); !reflect.DeepEqual(again, entries) {
			t.Errorf("%+v became %+v", entries, again)
		}
	})
}

// FuzzRestamp checks that a converted payload needs no second conversion, and that the original is left alone.
func FuzzRestamp(f *testing.F) {
	for _, snapshot := range snapshots(f) {
		r, err := NewReader(bytes.NewReader(snapshot))
		for err == nil {
			var e Entry
			e, err = r.Next()
			// What the reader holds is the value as Redis wrote it, so these types reach each conversion.
			for _, valueType := range []byte{e.valueType, typeRedisHash, typeRedisListpack, typeRedisStream4, typeRedisStream5} {
				if body := append([]byte{valueType}, r.held()...); valueType == e.valueType || parses(body, r.Format()) {
					f.Add(body, uint16(r.Format()))
				}
			}
		}
	}
	f.Fuzz(func(t *testing.T, body []byte, format uint16) {
		payload := appendFooter(bytes.Clone(body), 0, Format(format))
		restampValue := func(payload []byte) ([]byte, error) { return Restamp(payload, Tight) }
		for _, restamp := range []func([]byte) ([]byte, error){restampValue, RestampFunctions} {
			once, err := restamp(payload)
			if !bytes.HasPrefix(payload, body) {
				t.Fatal("the payload was changed")
			} else if err != nil {
				continue
			}
			stamp := Format(binary.LittleEndian.Uint16(once[len(once)-footerSize:]))
			if twice, err := restamp(once); err != nil || !bytes.Equal(once, twice) || stamp != Shared && stamp != Valkey9 {
				t.Errorf("%x became %x, %v", once, twice, err)
			}
		}
	})
}

func parses(body []byte, format Format) bool {
	_, err := ParseDump(appendFooter(bytes.Clone(body), 0, format))
	return err == nil
}
