package valkey

import (
	"errors"
	"strconv"
	"time"
)

// TakeOver disconnects every other client of the account. What they have sent and the server has not run is dropped, so a
// bookmark that is read afterwards is the last.
func (s *Session) TakeOver(account string) error {
	_, err := s.do("CLIENT", "KILL", "USER", account, "SKIPME", "yes")
	return err
}

// BeginImport lets the session see keys that have expired, as a replica's link does. The server must be in import-mode.
func (s *Session) BeginImport() error {
	_, err := s.do("CLIENT", "IMPORT-SOURCE", "ON")
	if err == nil {
		_, err = s.do("CLIENT", "NO-EVICT", "ON")
	}
	return err
}

// Limits are the options that bound what a server can be sent.
type Limits struct {
	Databases    int
	LargestValue int64
}

// Limits reads them.
func (s *Session) Limits(isCluster bool) (Limits, error) {
	databases := "databases"
	if isCluster {
		databases = "cluster-databases" // Valkey 8 does not have it.
	}
	list, err := s.do("CONFIG", "GET", databases, "proto-max-bulk-len")
	options := fields{}
	for i := 0; i < len(list.items); i += 2 {
		options[list.item(i).String()] = list.item(i + 1).String()
	}
	return Limits{Databases: max(int(options.number(databases)), 1), LargestValue: options.number("proto-max-bulk-len")}, err
}

// WaitCommand is answered once so many replicas have every write of the session, or after the limit.
func WaitCommand(replicas int, limit time.Duration) Command {
	return NewCommand("WAIT", strconv.Itoa(replicas), strconv.FormatInt(limit.Milliseconds(), 10))
}

// AwaitReplicas reports whether so many replicas had every write of the session within the limit.
func (s *Session) AwaitReplicas(replicas int, limit time.Duration) (bool, error) {
	count, err := s.run(WaitCommand(replicas, limit))
	return count.number >= int64(replicas), err
}

// KeyPlaces says which words of a command are keys: from First to Last, which counts from the end if it is negative.
type KeyPlaces struct {
	First, Last, Step int
	// Movable is true if there may be others, depending on the arguments.
	Movable bool
	// HasSubcommands is true if the places depend on the second word.
	HasSubcommands bool
}

// KeyPlaces describes a command such as "set" or "xgroup|create". It returns ErrUnknownCommand if the server has none such.
func (s *Session) KeyPlaces(name string) (KeyPlaces, error) {
	const flags, first, last, step, subcommands = 2, 3, 4, 5, 9
	list, err := s.do("COMMAND", "INFO", name)
	info := list.item(0)
	if err == nil && len(info.items) == 0 {
		err = ErrUnknownCommand
	}
	places := KeyPlaces{
		First: int(info.item(first).number), Last: int(info.item(last).number), Step: int(info.item(step).number),
		HasSubcommands: len(info.item(subcommands).items) > 0,
	}
	for _, flag := range info.item(flags).items {
		places.Movable = places.Movable || flag.String() == "movablekeys"
	}
	return places, err
}

// KeysOf asks the server which keys a command names.
func (s *Session) KeysOf(command Command) ([][]byte, error) {
	list, err := s.run(append(NewCommand("COMMAND", "GETKEYS"), command...))
	return list.texts(), err
}

func (v value) texts() [][]byte {
	texts := make([][]byte, len(v.items))
	for i, item := range v.items {
		texts[i] = item.text
	}
	return texts
}

// readIn runs commands in a database, and goes back to the first.
func (s *Session) readIn(database int, commands ...Command) ([]value, error) {
	steps := append(append([]Command{NewCommand("SELECT", strconv.Itoa(database))}, commands...), NewCommand("SELECT", "0"))
	for _, step := range steps {
		s.Send(step)
	}
	err, replies := s.Flush(), make([]value, len(steps))
	for i := 0; i < len(steps) && err == nil; i++ {
		replies[i], err = s.receive()
	}
	if err != nil {
		s.Close() // Replies may be unread, and another database selected.
	}
	return replies[1:], err
}

// Dump returns a key's value for RESTORE, or nil if there is none, and when it expires in Unix milliseconds, or zero.
func (s *Session) Dump(database int, key []byte) (payload []byte, expireAt int64, err error) {
	replies, err := s.readIn(database, Command{[]byte("DUMP"), key}, Command{[]byte("PEXPIRETIME"), key})
	return replies[0].text, max(replies[1].number, 0), err
}

// ErrNoElement is for a list that does not exist.
var ErrNoElement = errors.New("the list is empty")

// ListEnd returns the first or the last element of a list.
func (s *Session) ListEnd(database int, key []byte, last bool) ([]byte, error) {
	index := "0"
	if last {
		index = "-1"
	}
	replies, err := s.readIn(database, Command{[]byte("LINDEX"), key, []byte(index)})
	if err == nil && replies[0].text == nil {
		err = ErrNoElement
	}
	return replies[0].text, err
}

// Scan returns some of a database's keys. The first cursor and the one after the last are "0".
func (s *Session) Scan(database int, cursor string) (next string, keys [][]byte, err error) {
	replies, err := s.readIn(database, NewCommand("SCAN", cursor, "COUNT", "2000"))
	return replies[0].item(0).String(), replies[0].item(1).texts(), err
}

// RestoreCommand replaces a key with a dumped value.
func RestoreCommand(key []byte, expireAt int64, payload []byte) Command {
	return Command{restoreWords[0], key, strconv.AppendInt(nil, expireAt, 10), payload, restoreWords[1], restoreWords[2]}
}

var restoreWords = NewCommand("RESTORE", "REPLACE", "ABSTTL")
