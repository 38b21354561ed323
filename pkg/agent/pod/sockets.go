package pod

import (
	"encoding/binary"
	"encoding/hex"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
)

// connectionsTo counts the pod's open connections on some local ports, by their peer's IP. The kernel knows of a Sentinel's as
// well as a server's, and is never busy with a script.
func connectionsTo(ports ...int) map[string]int {
	counts := map[string]int{}
	for _, family := range []string{"tcp", "tcp6"} {
		table, _ := os.ReadFile("/proc/net/" + family) // A kernel may lack a family.
		countConnections(counts, string(table), ports)
	}
	return counts
}

func countConnections(counts map[string]int, table string, ports []int) {
	const localField, remoteField, stateField, established = 1, 2, 3, "01"
	for line := range strings.Lines(table) {
		fields := strings.Fields(line)
		if len(fields) > stateField && fields[stateField] == established && slices.Contains(ports, int(parseSocket(fields[localField]).Port())) {
			counts[parseSocket(fields[remoteField]).Addr().Unmap().String()]++
		}
	}
}

// parseSocket reads an address as the kernel prints it: in hexadecimal, and each four bytes in the machine's own order.
func parseSocket(text string) netip.AddrPort {
	host, port, _ := strings.Cut(text, ":")
	printed, _ := hex.DecodeString(host)
	var address []byte
	for word := range slices.Chunk(printed, 4) {
		address = binary.NativeEndian.AppendUint32(address, binary.BigEndian.Uint32(word))
	}
	ip, _ := netip.AddrFromSlice(address)
	number, _ := strconv.ParseUint(port, 16, 16)
	return netip.AddrPortFrom(ip, uint16(number))
}
