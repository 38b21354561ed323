package apply

import (
	"slices"

	"valkeeper.dev/valkeeper/pkg/internal/rdb"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

// translate returns a source's write as the instance must be given it. A source passes on only what has succeeded, so
// conditions that Valkey does not know can be left out.
func translate(c valkey.Command, packing rdb.Packing) (valkey.Command, error) {
	switch c.Name() {
	case "FLUSHALL", "FLUSHDB":
		return command(c.Name(), []byte("ASYNC")), nil
	case "RESTORE", "RESTORE-ASKING":
		return restamped(command("RESTORE", c[1:]...), 3, func(payload []byte) ([]byte, error) { return rdb.Restamp(payload, packing) })
	case "FUNCTION":
		return translateFunction(c)
	case "SET":
		return without(c, 3, len(c), 1, "IFEQ", "IFNE", "IFDEQ", "IFDNE"), nil
	case "XADD", "XTRIM":
		// The options end at the entry's ID. A stream that is trimmed keeps its groups' references anyway.
		end := len(c)
		if c.Name() == "XADD" {
			end = streamOptionsEnd(c)
		}
		return without(c, 2, end, 0, "KEEPREF"), nil
	case "EVAL", "EVALSHA":
		return nil, cannotHold("the source passes on scripts in place of their writes: run `CONFIG SET lua-replicate-commands yes` there")
	}
	return c, nil
}

// without leaves out an option that lies between two places, with its arguments.
func without(c valkey.Command, first, end, arguments int, names ...string) valkey.Command {
	for i := first; i+arguments < end; i++ {
		if isOneOf(c[i], names...) {
			return slices.Concat(c[:i], c[i+arguments+1:])
		}
	}
	return c
}

func streamOptionsEnd(c valkey.Command) int {
	i := 2
	for {
		switch c.Word(i) {
		case "NOMKSTREAM", "KEEPREF":
			i++
		case "LIMIT":
			i += 2
		case "MAXLEN", "MINID":
			if i += 2; c.Word(i-1) == "=" || c.Word(i-1) == "~" {
				i++
			}
		default:
			return min(i, len(c))
		}
	}
}

// translateFunction makes a write one that may be repeated, since each shard of the source sends it.
func translateFunction(c valkey.Command) (valkey.Command, error) {
	switch last := c[len(c)-1]; c.Word(1) {
	case "LOAD":
		return loadFunction(last), nil
	case "RESTORE":
		if c.Word(3) != "FLUSH" && len(c) > 2 {
			c = append(slices.Clone(c[:3]), []byte("REPLACE"))
		}
		return restamped(c, 2, rdb.RestampFunctions)
	}
	return c, nil
}

func loadFunction(code []byte) valkey.Command {
	return append(valkey.NewCommand("FUNCTION", "LOAD", "REPLACE"), code)
}

func restamped(c valkey.Command, payload int, restamp func([]byte) ([]byte, error)) (valkey.Command, error) {
	if payload >= len(c) {
		return c, nil
	}
	converted, err := restamp(c[payload])
	if err != nil {
		return nil, cannotHold("the source has run %s with a value that cannot be loaded: %v", c.Name(), err)
	}
	c = slices.Clone(c)
	c[payload] = converted
	return c, nil
}
