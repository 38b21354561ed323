package rdb

const (
	streamIDSize = 16
	timeSize     = 8
	// defaultDeduplication is both the seconds and the number of records that a stream keeps until XCFGSET changes them.
	defaultDeduplication = 100
)

// stream walks as much of a stream as Valkey knows.
func (in *input) stream(valueType byte, afterGroup func()) {
	in.each(in.skipPair) // Each node's first ID, and its listpack.
	in.skipLengths(3)    // The length, and the last ID.
	if valueType >= typeStream2 {
		in.skipLengths(5) // The first ID, the highest deleted ID, and how many entries were ever added.
	}
	in.each(func() {
		in.consumerGroup(valueType)
		afterGroup()
	})
}

func (in *input) consumerGroup(valueType byte) {
	in.skipString()
	in.skipLengths(2) // The last delivered ID.
	if valueType >= typeStream2 {
		in.length() // How many entries were read.
	}
	in.each(func() { // Pending entries, each with the time and the count of its deliveries.
		in.take(streamIDSize + timeSize)
		in.length()
	})
	in.each(func() { // Consumers, each with when it was seen, when it was active, and its pending IDs.
		in.skipString()
		in.take(timeSize)
		if valueType >= typeStream3 {
			in.take(timeSize)
		}
		in.each(func() { in.take(streamIDSize) })
	})
}

// redisStream cuts out what Redis has added: in 8.8 each group's released entries, and in 8.6 a trailer.
func (v *values) redisStream(valueType byte, entry *Entry) {
	copied := 0
	v.stream(valueType, func() {
		if valueType < typeRedisStream5 {
			return
		}
		v.converted = append(v.converted, v.held()[copied:]...)
		// In Valkey every pending entry has a consumer. Without these entries, their messages would never be handled.
		if v.length() > 0 {
			v.unsupported("stream entries that XNACK released and no consumer has claimed")
		}
		copied = len(v.held())
	})
	end := len(v.held())
	entry.Dropped = v.deduplication()
	entry.valueType, entry.value = typeStream3, v.held()[:end]
	if copied > 0 {
		v.converted = append(v.converted, entry.value[copied:]...)
		entry.value = v.converted
	}
}

// deduplication walks a stream's trailer, and names what is lost with it.
func (in *input) deduplication() string {
	seconds, size := in.length(), in.length()
	var records uint64
	in.each(func() { // Producers, each with its own IDs and the stream's IDs for them.
		in.skipString()
		records += in.each(func() {
			in.skipString()
			in.skipLengths(2)
		})
	})
	in.skipLengths(2) // Counters for XINFO.
	switch {
	case records > 0:
		return "the deduplication records of XADD IDMP"
	case seconds != defaultDeduplication || size != defaultDeduplication:
		return "the deduplication settings of XCFGSET"
	}
	return ""
}
