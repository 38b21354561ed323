package backup

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"io"

	"valkeeper.dev/valkeeper/pkg/internal/rdb"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/slots"
)

// conversion makes a snapshot for each shard of a new instance out of any number of files. A file does not say which
// slots its server owned, and need not: each key goes straight to the shard that will own it, so no slot moves later.
type conversion struct {
	server  protocol.ServerVersion
	packing rdb.Packing
	shards  []*rdb.Writer
	// shardOf and fileOf are by slot. fileOf is empty until a file has a key there.
	shardOf [slots.Total]*rdb.Writer
	fileOf  [slots.Total]string
	// libraries are by name. Each shard of a cluster has its own copy, and a server refuses a second one.
	libraries map[string]library
	needs     needs
	leftOut   leftOut
}

type library struct {
	file string
	code [sha256.Size]byte
}

func newConversion(shards []io.Writer, server protocol.ServerVersion) *conversion {
	c := &conversion{server: server, packing: rdb.PackingOf(server), libraries: map[string]library{}}
	format := rdb.Shared
	if server.AtLeast("9.0") {
		format = rdb.Valkey9
	}
	for i, to := range shards {
		shard, owned := rdb.NewWriter(to, format), slots.Even(i, len(shards))[0]
		c.shards = append(c.shards, shard)
		for slot := owned.First; slot <= owned.Last; slot++ {
			c.shardOf[slot] = shard
		}
	}
	return c
}

// add converts one file, which is called by its URL.
func (c *conversion) add(file string, stored io.Reader) error {
	download := &recordingReader{Reader: stored}
	reader, err := rdb.NewReader(download)
	for err == nil {
		var entry rdb.Entry
		if entry, err = reader.Next(); err != nil {
			break
		}
		if err := c.route(file, entry); err != nil {
			return err
		}
	}
	unsupported, isUnsupported := errors.AsType[*rdb.UnsupportedError](err)
	switch {
	case download.err != nil:
		return &downloadError{file: file, cause: download.err}
	case errors.Is(err, io.EOF):
		return nil
	case errors.Is(err, io.ErrUnexpectedEOF):
		return permanentError("%s is damaged: it ends early, after %d bytes", file, download.count.Load())
	case isUnsupported && unsupported.Key != "":
		return permanentError("%s: %v: change or delete that key at the source, and save the file again", file, err)
	}
	return permanentError("%s: %v", file, err)
}

// downloadError does not mean that the file is damaged, so it is worth a retry.
type downloadError struct {
	file  string
	cause error
}

func (e *downloadError) Error() string { return "reading " + e.file + ": " + e.cause.Error() }
func (e *downloadError) Unwrap() error { return e.cause }

func (c *conversion) route(file string, entry rdb.Entry) error {
	switch entry.Kind {
	case rdb.ModuleAux:
		// Redis 8's modules write this even if they were never used, so a refusal would shut out their every file. It
		// cannot be passed on either: a server without the module refuses it, and that of several shards cannot be merged.
		c.leftOut.module(entry.Module)
		return nil
	case rdb.Function:
		return c.addLibrary(file, entry)
	default:
		return c.addKey(file, entry)
	}
}

func (c *conversion) addKey(file string, entry rdb.Entry) error {
	slot := slots.OfKey(entry.Key)
	if other := c.fileOf[slot]; other != "" && other != file {
		return permanentError("%s and %s both have keys in slot %d, such as %s: spec.restoreFrom.paths must list one file for each shard "+
			"of one cluster, saved while no slots were moving", other, file, slot, quoteKey(entry.Key))
	}
	c.fileOf[slot] = file
	if entry.Dropped != "" {
		c.leftOut.part(entry.Dropped, entry.Key)
	}
	c.needs.add(entry)
	err := c.shardOf[slot].Write(entry.Repack(c.packing))
	if errors.Is(err, rdb.ErrFieldExpiry) {
		return permanentError("%s: Valkey %s cannot load the key %s, a hash with fields that expire: set spec.image to Valkey 9.0 or later",
			file, c.server, quoteKey(entry.Key))
	}
	return err
}

func (c *conversion) addLibrary(file string, entry rdb.Entry) error {
	name, found := libraryName(entry.Code), library{file: file, code: sha256.Sum256(entry.Code)}
	if first, known := c.libraries[name]; known && first.code != found.code {
		return permanentError("%s and %s have different code for the function library %.60q: load the same code on every shard, "+
			"and save the files of spec.restoreFrom.paths again", first.file, file, name)
	} else if known {
		return nil
	}
	c.libraries[name] = found
	for _, shard := range c.shards {
		if err := shard.Write(entry); err != nil {
			return err
		}
	}
	return nil
}

// libraryName reads a first line such as "#!lua name=mylib".
func libraryName(code []byte) string {
	line, _, _ := bytes.Cut(code, []byte("\n"))
	for word := range bytes.FieldsSeq(line) {
		if option, name, _ := bytes.Cut(word, []byte("=")); bytes.EqualFold(option, []byte("name")) {
			return string(bytes.Trim(name, `"'`))
		}
	}
	return string(line)
}

// finish ends every snapshot, and returns what they lack in words, or "".
func (c *conversion) finish(ofCluster bool) (string, error) {
	for _, shard := range c.shards {
		if err := shard.Close(); err != nil {
			return "", err
		}
	}
	if ofCluster {
		c.leftOut.gap = suspiciousGap(func(slot int) bool { return c.fileOf[slot] != "" })
	}
	return c.leftOut.String(), nil
}
