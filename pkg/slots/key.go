package slots

import "bytes"

// crc16 is the table of CRC-16/XMODEM, which the cluster specification names.
var crc16 = func() (table [256]uint16) {
	const polynomial = 0x1021
	for i := range table {
		sum := uint16(i) << 8
		for range 8 {
			sum = sum<<1 ^ (sum>>15)*polynomial
		}
		table[i] = sum
	}
	return table
}()

// OfKey returns a key's slot. If the key's first braces have something between them, only that counts.
func OfKey(key []byte) int {
	if open := bytes.IndexByte(key, '{'); open >= 0 {
		if size := bytes.IndexByte(key[open+1:], '}'); size > 0 {
			key = key[open+1:][:size]
		}
	}
	var sum uint16
	for _, b := range key {
		sum = sum<<8 ^ crc16[byte(sum>>8)^b]
	}
	return int(sum) % Total
}
