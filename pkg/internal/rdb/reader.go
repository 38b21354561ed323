package rdb

import (
	"errors"
	"io"
	"math"
)

// Kind says what an Entry is.
type Kind int

const (
	// Key is a key with its value.
	Key Kind = iota
	// Function is a library of functions.
	Function
	// ModuleAux is what a module saved apart from its keys.
	ModuleAux
)

// Entry is one thing that a snapshot holds.
type Entry struct {
	Kind Kind
	DB   int
	Key  []byte
	// ExpireAt is in Unix milliseconds, and 0 for a key that does not expire.
	ExpireAt int64
	// Code is a Function's source.
	Code []byte
	// Module is the nine-character name of the module's type, for a module's value or ModuleAux.
	Module string
	// Dropped names what the conversion left out because Valkey has no place for it, if anything.
	Dropped string

	// valueType and value are as Valkey serializes them. Without a key, valueType is the opcode.
	valueType byte
	value     []byte
	// usageType is opIdle or opFrequency if the snapshot says how the key was used, which guides eviction.
	usageType byte
	usage     uint64
}

// HasFieldExpiry reports whether the entry is a hash with fields that expire, which needs Valkey 9.
func (e Entry) HasFieldExpiry() bool { return e.valueType == typeValkeyHash }

// These bound the named values that a Reader remembers. Some servers write one for each script or slot.
const (
	mostAux    = 64
	longestAux = 256
)

// Reader reads a snapshot of Redis, in formats 1 to 14, or of Valkey, in format 80.
type Reader struct {
	values
	db  int
	aux map[string]string
	// text is the latest key or function.
	text []byte
}

// NewReader reads the signature. The Reader buffers, so it may read past the snapshot's end: see Buffered.
func NewReader(r io.Reader) (*Reader, error) {
	reader := &Reader{values: values{input: input{source: r}}, aux: map[string]string{}}
	signature := reader.take(signatureSize)
	if reader.err == nil {
		reader.format, reader.err = parseSignature(signature)
	}
	if reader.err != nil {
		return nil, reader.err
	}
	return reader, nil
}

// Format returns the snapshot's format.
func (r *Reader) Format() Format { return r.format }

// Aux returns what the snapshot says of itself under a name, such as repl-stream-db. Servers write these first, so they
// are known once Next has returned.
func (r *Reader) Aux(name string) string { return r.aux[name] }

// Buffered returns what was read beyond the snapshot, once Next has returned io.EOF.
func (r *Reader) Buffered() []byte { return r.buf[r.next:] }

// Next returns the next entry, whose slices are valid until the next call. It returns io.EOF only after the end mark
// and a good checksum, and io.ErrUnexpectedEOF if the input ends before that. An error is final.
func (r *Reader) Next() (Entry, error) {
	var entry Entry
	for r.err == nil {
		r.release()
		if r.record(&entry) && r.err == nil {
			return entry, nil
		}
	}
	return Entry{}, r.err
}

// record reads one opcode or key, and reports whether that completes the entry.
func (r *Reader) record(entry *Entry) bool {
	switch op := r.byte(); op {
	case opEnd:
		r.end()
	case opSelectDB:
		db := r.length()
		if db > math.MaxInt32 {
			r.corrupt("it selects the database %d", db)
		}
		r.db = int(db)
	case opExpireSeconds:
		entry.ExpireAt = max(1, int64(int32(r.littleEndian(4)))*1000)
	case opExpireMillis:
		entry.ExpireAt = max(1, int64(r.littleEndian(8)))
	case opIdle:
		entry.usageType, entry.usage = op, r.length()
	case opFrequency:
		entry.usageType, entry.usage = op, uint64(r.byte())
	case opResizeDB:
		r.skipLengths(2)
	case opSlotInfo:
		r.skipLengths(3)
	case opAux:
		r.readAux()
	case opValkeySlotImport:
		if r.format != Valkey9 {
			r.refuseMetadata()
			break
		}
		r.skipString() // The migration's name, and then its ranges of slots.
		r.each(func() { r.skipLengths(2) })
	case opFunctionDraft:
		r.unsupported(draftFunction)
	case opFunction:
		r.release()
		r.text = r.appendString(r.text[:0])
		*entry = Entry{Kind: Function, Code: r.text, valueType: op, value: r.held()}
		return true
	case opModuleAux:
		r.release()
		module := r.module()
		*entry = Entry{Kind: ModuleAux, Module: module, valueType: op, value: r.held()}
		return true
	default:
		r.readKey(op, entry)
		return true
	}
	return false
}

func (r *Reader) readKey(valueType byte, entry *Entry) {
	if valueType >= firstOpcode {
		r.unsupported(unknown("an opcode", valueType))
		return
	}
	r.text = r.appendString(r.text[:0])
	entry.DB, entry.Key = r.db, r.text
	r.value(valueType, entry)
	if r.err != nil {
		if unsupported, ok := errors.AsType[*UnsupportedError](r.err); ok {
			unsupported.Key = string(entry.Key)
		}
	}
}

func (r *Reader) readAux() {
	r.text = r.appendString(r.text[:0])
	split := len(r.text)
	r.text = r.appendString(r.text)
	if len(r.aux) < mostAux && len(r.text) <= longestAux {
		r.aux[string(r.text[:split])] = string(r.text[split:])
	}
}

// refuseMetadata reads on only to name the key, which follows what modules have attached to it.
func (r *Reader) refuseMetadata() {
	if r.err != nil {
		return
	}
	r.each(func() {
		r.take(4) // The class.
		r.moduleFields()
	})
	refusal := &UnsupportedError{What: keyMetadata}
	if r.byte() < firstOpcode {
		if key := r.appendString(nil); r.err == nil {
			refusal.Key = string(key)
		}
	}
	r.err = refusal
}

func (r *Reader) end() {
	if r.format >= firstWithChecksum {
		// A server with rdbchecksum off writes 0.
		if want, got := r.checksum(), r.littleEndian(checksumSize); got != 0 && got != want {
			r.corrupt("it fails its checksum")
		}
	}
	r.fail(io.EOF)
}
