package spec

import (
	"net"
	"net/netip"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

// SourceAddresses returns a source's addresses, each with a port.
func SourceAddresses(source api.Source) []string {
	port := protocol.ServerPort
	if source.SentinelGroup != "" {
		port = protocol.SentinelPort
	}
	var addresses []string
	for _, address := range source.Addresses {
		if _, _, err := net.SplitHostPort(address); err != nil {
			address = protocol.Endpoint{Host: strings.Trim(address, "[]"), Port: port}.String()
		}
		addresses = append(addresses, address)
	}
	return addresses
}

func (s Spec) validateSource() (errs field.ErrorList) {
	if s.Source == nil {
		return nil
	}
	for i, address := range SourceAddresses(*s.Source) {
		host, port, err := net.SplitHostPort(address)
		_, notIP := netip.ParseAddr(host)
		isHost := err == nil && host != "" && (notIP == nil || !strings.Contains(host, ":"))
		if number, _ := strconv.ParseUint(port, 10, 32); !isHost || number == 0 || number > 65535 {
			errs = append(errs, field.Invalid(field.NewPath("spec", "source", "addresses").Index(i), s.Source.Addresses[i],
				"must be host:port, with a port from 1 to 65535"))
		}
	}
	return errs
}
