package rdb

import "fmt"

// UnsupportedError is about something in a sound snapshot that Valkey cannot hold.
type UnsupportedError struct {
	// What names it in words, such as "an array of Redis 8.8".
	What string
	// Key is empty if there is none, or if it is not known, as in a DUMP payload.
	Key string
}

func (e *UnsupportedError) Error() string {
	if e.Key == "" {
		return "Valkey cannot load " + e.What
	}
	return fmt.Sprintf("Valkey cannot load the key %.200q: it has %s", e.Key, e.What)
}

// CorruptError is about bytes that no server writes. Input that merely ends early gives io.ErrUnexpectedEOF instead,
// since a broken connection looks the same.
type CorruptError struct{ What string }

func (e *CorruptError) Error() string { return "the data is damaged: " + e.What }
