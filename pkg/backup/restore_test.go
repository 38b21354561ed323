package backup

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"
)

func packed(t *testing.T, snapshot string) ([]byte, Shard) {
	t.Helper()
	var stored bytes.Buffer
	if err := compress(&stored, func(w io.Writer) error { _, err := io.WriteString(w, snapshot); return err }); err != nil {
		t.Fatal(err)
	}
	sum := sha256.Sum256(stored.Bytes())
	return stored.Bytes(), Shard{SHA256: hex.EncodeToString(sum[:])}
}

func isPermanent(err error) bool {
	_, is := errors.AsType[*HopelessError](err)
	return is
}

func TestUnpackRefusesEveryChange(t *testing.T) {
	snapshot := "VALKEY080" + strings.Repeat("key value ", 200)
	stored, shard := packed(t, snapshot)
	var got bytes.Buffer
	if err := unpack(&got, bytes.NewReader(stored), shard, false, "9.1.0"); err != nil || got.String() != snapshot {
		t.Fatalf("the file as it was gives %d bytes, %v", got.Len(), err)
	}
	other, _ := packed(t, snapshot+"more")
	damaged := [][]byte{other}
	for i := range stored {
		flipped := bytes.Clone(stored)
		flipped[i] ^= 0x10
		damaged = append(damaged, flipped, stored[:i])
	}
	for _, file := range damaged {
		if err := unpack(io.Discard, bytes.NewReader(file), shard, false, "9.1.0"); !isPermanent(err) {
			t.Fatalf("%x gives %v", file, err)
		}
	}
}

func TestUnpackTellsABrokenDownloadFromDamage(t *testing.T) {
	stored, shard := packed(t, "VALKEY080 data")
	broken := io.MultiReader(bytes.NewReader(stored[:10]), iotest.ErrReader(io.ErrUnexpectedEOF))
	if err := unpack(io.Discard, broken, shard, false, "9.1.0"); err == nil || isPermanent(err) {
		t.Errorf("got %v", err)
	}
}

func TestUnpackNamesAFormatThatTheServerCannotRead(t *testing.T) {
	err := unpack(io.Discard, strings.NewReader("VALKEY080 data"), Shard{}, true, "8.1.1")
	if !isPermanent(err) || !strings.Contains(err.Error(), "VALKEY080") {
		t.Errorf("got %v", err)
	}
}
