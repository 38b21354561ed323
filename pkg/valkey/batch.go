package valkey

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"strconv"
)

// BookmarkLibrary is the function library in which a follower notes how far it has come. A library is written in the same
// transaction as the keys, reaches replicas and volumes with them, belongs to no slot, and is no key that clients would
// count or that FLUSHALL would take.
const BookmarkLibrary = "valkeeper_source"

const (
	bookmarkStart = "#!lua name=" + BookmarkLibrary + "\nredis.register_function{function_name='" + BookmarkLibrary +
		"', flags={'no-writes'}, callback=function() return '"
	bookmarkEnd = "' end}"
)

// IsBookmark reports whether a library's source is a follower's bookmark.
func IsBookmark(code []byte) bool { return bytes.HasPrefix(code, []byte(bookmarkStart)) }

func bookmarkCommand(bookmark []byte) Command {
	return NewCommand("FUNCTION", "LOAD", "REPLACE", bookmarkStart+base64.StdEncoding.EncodeToString(bookmark)+bookmarkEnd)
}

// applyScript runs the commands in ARGV, each after its number of words. Only a script may write to several slots at once.
// A transaction goes on after an error, and so would move the bookmark. So the script leaves the error in KEYS[1].
const applyScript = `#!lua flags=allow-cross-slot-keys
if redis.call('EXISTS', KEYS[1]) == 1 then return redis.error_reply(redis.call('GET', KEYS[1])) end
local at, last = 1, #ARGV
while at <= last do
  local count = tonumber(ARGV[at])
  local reply = redis.pcall(unpack(ARGV, at + 1, at + count))
  if type(reply) == 'table' and reply.err then
    local failure = string.upper(ARGV[at + 1]) .. ' fails: ' .. reply.err
    redis.call('SELECT', 0)
    redis.call('SET', KEYS[1], failure)
    return redis.error_reply(failure)
  end
  at = at + count + 1
end
return 0`

// mostScriptedWords is what Lua's stack holds.
const mostScriptedWords = 7900

// IsScriptable reports whether a command can be run by a script. One that cannot, and has keys, must have a cluster's
// Batch to itself.
func IsScriptable(command Command) bool {
	return len(command) <= mostScriptedWords && command.Name() != "FUNCTION"
}

// Batch is commands that one server runs in one transaction, together with a bookmark.
type Batch struct {
	// FailureKey is a key in one of the server's slots. It exists only once a command has failed.
	FailureKey string

	steps []Command
	size  int
	// inScript is true while the last step is a script, which has selected database.
	inScript bool
	database int
}

// Size returns about how much memory the batch takes. It is zero for an empty one.
func (b *Batch) Size() int { return b.size }

// Add appends a command for a database.
func (b *Batch) Add(database int, command Command) {
	b.size += command.Size()
	selection := func(database int) Command { return NewCommand("SELECT", strconv.Itoa(database)) }
	if !IsScriptable(command) {
		b.inScript = false
		if database == 0 {
			b.steps = append(b.steps, command)
		} else {
			b.steps = append(b.steps, selection(database), command, selection(0))
		}
		return
	}
	if !b.inScript {
		b.steps, b.inScript, b.database = append(b.steps, NewCommand("EVAL", applyScript, "1", b.FailureKey)), true, 0
	}
	if database != b.database {
		b.database = database
		b.script(selection(database))
	}
	b.script(command)
}

func (b *Batch) script(command Command) {
	script := &b.steps[len(b.steps)-1]
	*script = append(append(*script, strconv.AppendInt(nil, int64(len(command)), 10)), command...)
}

// FailedCommandError is for a batch that has run only in part. Its server holds the text in the batch's FailureKey.
type FailedCommandError struct{ ReplyError }

// Commit runs a batch and stores a bookmark, and empties the batch. After any error but a *FailedCommandError the server has
// both or neither.
func (s *Session) Commit(batch *Batch, bookmark []byte) error {
	steps := append(batch.steps, bookmarkCommand(bookmark))
	*batch = Batch{FailureKey: batch.FailureKey}
	results, err := s.transact(steps)
	if err != nil {
		return err
	}
	for i, result := range results {
		// Each shard of a source deletes the same library.
		if result.err == nil || errors.Is(result.err, errNoLibrary) {
			continue
		}
		failure := &FailedCommandError{ReplyError{Text: result.String()}}
		if name := steps[i].Name(); name != "EVAL" {
			failure.Text = name + " fails: " + failure.Text
		}
		_, err := s.do("SET", batch.FailureKey, failure.Text, "NX")
		return errors.Join(failure, err)
	}
	return nil
}

func (s *Session) transact(steps []Command) ([]value, error) {
	s.Send(NewCommand("MULTI"))
	for _, step := range steps {
		s.Send(step)
	}
	s.Send(NewCommand("EXEC"))
	if err := s.Flush(); err != nil {
		return nil, err
	}
	var last value
	var refusal error
	for range len(steps) + 2 {
		var err error
		if last, err = readValue(s.from, 0); err != nil {
			return nil, err
		}
		refusal = cmp.Or(refusal, last.err)
	}
	if refusal == nil && len(last.items) != len(steps) {
		return nil, fmt.Errorf("%w: a transaction has too few replies", ErrProtocol)
	}
	return last.items, refusal
}

// StartOver deletes every key and function, and stores a bookmark. The old bookmark never outlasts the keys.
func (s *Session) StartOver(bookmark []byte) error {
	results, err := s.transact([]Command{NewCommand("FLUSHALL", "SYNC"), NewCommand("FUNCTION", "FLUSH"), bookmarkCommand(bookmark)})
	for _, result := range results {
		err = cmp.Or(err, result.err)
	}
	if !errors.Is(err, ErrOutOfMemory) {
		return err
	}
	// A server over its maxmemory takes no transaction. It reads these two together, and runs them with nothing in between.
	s.Send(NewCommand("FUNCTION", "FLUSH"))
	s.Send(NewCommand("FLUSHALL", "SYNC"))
	if err := errors.Join(s.Flush(), s.Receive(), s.Receive()); err != nil {
		return err
	}
	_, err = s.run(bookmarkCommand(bookmark))
	return err
}

// Bookmark returns the stored bookmark or nil, and how many other libraries the server has.
func (s *Session) Bookmark() (bookmark []byte, others int, err error) {
	const name = 1
	libraries, err := s.do("FUNCTION", "LIST")
	for _, library := range libraries.items {
		if library.item(name).String() != BookmarkLibrary {
			others++
		}
	}
	if err != nil || others == len(libraries.items) {
		return nil, others, err
	}
	encoded, err := s.do("FCALL_RO", BookmarkLibrary, "0")
	if err != nil {
		return nil, others, err
	}
	bookmark, err = base64.StdEncoding.DecodeString(encoded.String())
	return bookmark, others, err
}

// Failure returns what a failed command has left in a batch's FailureKey, or nil.
func (s *Session) Failure(key string) (*FailedCommandError, error) {
	text, err := s.do("GET", key)
	if err != nil || text.text == nil {
		return nil, err
	}
	return &FailedCommandError{ReplyError{Text: text.String()}}, nil
}

// DropBookmark removes all that batches have left beside the data.
func (s *Session) DropBookmark(failureKey string) error {
	if _, err := s.do("DEL", failureKey); err != nil {
		return err
	}
	if _, err := s.do("FUNCTION", "DELETE", BookmarkLibrary); !errors.Is(err, errNoLibrary) {
		return err
	}
	return nil
}
