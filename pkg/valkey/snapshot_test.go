package valkey

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"os"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"
)

func TestSnapshotLoadsAgain(t *testing.T) {
	for _, diskless := range []string{"yes", "no"} {
		t.Run("diskless "+diskless, func(t *testing.T) {
			binary := serverBinary(t)
			conn, _ := boot(t, binary, map[string]string{"repl-diskless-sync": diskless, "repl-diskless-sync-delay": "0", "save": ""})
			must(t, conn.run(t.Context(), "HSETEX", "hash", "EX", "1000", "FIELDS", "1", "field", "value"))
			var saved bytes.Buffer
			must(t, Snapshot(t.Context(), Target{Network: "unix", Address: "sock", Username: "default", Password: "any"}, "9.1.0", &saved))

			header, err := ParseSnapshotHeader(saved.Bytes())
			if err != nil || header.Writer.Major() != 9 || header.OldestReader.Major() != 9 || header.Memory < 1<<16 {
				t.Errorf("the header is %+v, %v", header, err)
			}
			t.Chdir(t.TempDir())
			must(t, os.WriteFile("dump.rdb", saved.Bytes(), 0o600))
			again, output := boot(t, binary, nil)
			if again == nil {
				t.Fatal(output)
			}
			if info, err := again.Info(t.Context()); err != nil || info.Keys != 1 || info.Databases != 1 {
				t.Errorf("the server has %+v, %v", info, err)
			}
		})
	}
}

func TestSnapshotCutAnywhereFails(t *testing.T) {
	payload, mark := strings.Repeat("data", 30), strings.Repeat("m", endMarkSize)
	for announcement, stream := range map[string]string{"$EOF:" + mark: payload + mark, "$" + strconv.Itoa(len(payload)): payload} {
		for _, wrap := range []func(io.Reader) io.Reader{iotest.OneByteReader, iotest.HalfReader} {
			for cut := range len(stream) + 1 {
				var got bytes.Buffer
				err := readSnapshot(&got, bufio.NewReaderSize(wrap(strings.NewReader(stream[:cut])), 64), announcement)
				if whole := cut == len(stream); whole && (err != nil || got.String() != payload) || !whole && !errors.Is(err, errCutShort) {
					t.Fatalf("%s cut at %d gives %q, %v", announcement, cut, got.String(), err)
				}
			}
		}
	}
}

func TestSnapshotHeaders(t *testing.T) {
	header, err := ParseSnapshotHeader([]byte("REDIS0011\xfa\x09redis-ver\x057.2.4\xfa\x0aredis-bits\xc0\x40\xfa\x08used-mem\xc2\x00\x00\x10\x00\xfe"))
	if want := (SnapshotHeader{Format: "REDIS0011", Writer: "7.2.4", OldestReader: "8.0", Memory: 1 << 20}); err != nil || header != want {
		t.Errorf("got %+v, %v", header, err)
	}
	for start, want := range map[string]bool{"REDIS0012\xfa": true, "VALKEY080": false} {
		if header, err := ParseSnapshotHeader([]byte(start)); err != nil || header.Foreign != want {
			t.Errorf("%q gives %+v, %v", start, header, err)
		}
	}
	for start, says := range map[string]string{"": "not a snapshot", "REDIS00": "not a snapshot", "\x28\xb5\x2f\xfd-----": "unpacked"} {
		if _, err := ParseSnapshotHeader([]byte(start)); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%q gives %v", start, err)
		}
	}
}

func FuzzSnapshotHeader(f *testing.F) {
	f.Add([]byte("VALKEY080\xfa\x0avalkey-ver\x059.1.0\xfa\x3f"))
	f.Fuzz(func(t *testing.T, start []byte) {
		if header, err := ParseSnapshotHeader(start); err == nil && !bytes.HasPrefix(start, []byte(header.Format)) {
			t.Errorf("%q has the format %q", start, header.Format)
		}
	})
}
