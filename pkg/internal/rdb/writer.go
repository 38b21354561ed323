package rdb

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
)

// ErrFieldExpiry is for a hash with field expiry in a snapshot that Valkey 8 is to load.
var ErrFieldExpiry = errors.New("a hash with fields that expire needs Valkey 9")

// Writer writes entries as a snapshot that Valkey loads.
type Writer struct {
	summed summingWriter
	// out keeps its first error, so only the last write of an entry needs a check.
	out    *bufio.Writer
	format Format
	db     int
}

type summingWriter struct {
	to  io.Writer
	sum uint64
}

func (s *summingWriter) Write(p []byte) (int, error) {
	s.sum = checksum(s.sum, p)
	return s.to.Write(p)
}

// NewWriter starts a snapshot in the format Shared or Valkey9.
func NewWriter(to io.Writer, format Format) *Writer {
	w := &Writer{summed: summingWriter{to: to}, format: format, db: -1}
	w.out = bufio.NewWriterSize(&w.summed, 32<<10)
	_, _ = w.out.WriteString(format.String())
	return w
}

// Write adds an entry that a Reader returned.
func (w *Writer) Write(e Entry) error {
	if e.HasFieldExpiry() && w.format != Valkey9 {
		return ErrFieldExpiry
	}
	head := w.out.AvailableBuffer()
	if e.Kind == Key {
		head = w.appendKey(head, e)
	} else {
		head = append(head, e.valueType)
	}
	_, _ = w.out.Write(head)
	_, err := w.out.Write(e.value)
	return err
}

func (w *Writer) appendKey(dst []byte, e Entry) []byte {
	if e.DB != w.db {
		dst, w.db = appendLength(append(dst, opSelectDB), uint64(e.DB)), e.DB
	}
	if e.ExpireAt != 0 {
		dst = binary.LittleEndian.AppendUint64(append(dst, opExpireMillis), uint64(e.ExpireAt))
	}
	switch e.usageType {
	case opIdle:
		dst = appendLength(append(dst, opIdle), e.usage)
	case opFrequency:
		dst = append(dst, opFrequency, byte(e.usage))
	}
	return appendString(append(dst, e.valueType), e.Key)
}

// Close ends the snapshot. Without it, no server loads what was written.
func (w *Writer) Close() error {
	_ = w.out.WriteByte(opEnd)
	if err := w.out.Flush(); err != nil {
		return err
	}
	_, err := w.summed.to.Write(binary.LittleEndian.AppendUint64(nil, w.summed.sum))
	return err
}
