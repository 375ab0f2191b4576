package certs

import (
	"crypto/x509"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/idna"
)

var dnsName = regexp.MustCompile(`^(\*\.)?[a-z0-9_-]+(\.[a-z0-9_-]+)*$`)

// cleanNames returns each host once, in order, spelt as a certificate spells it.
func cleanNames(hosts []string) ([]string, error) {
	var names []string
	for _, host := range hosts {
		host = strings.TrimSpace(host)
		name, err := idna.ToASCII(strings.TrimSuffix(strings.ToLower(host), "."))
		if ip := net.ParseIP(strings.Trim(name, "[]")); ip != nil {
			name = ip.String()
		} else if err != nil || !dnsName.MatchString(name) {
			return nil, fmt.Errorf("%q is not a host name or IP address: leave out any scheme, port or path", host)
		}
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names, nil
}

// namesOf returns the hosts that a certificate is for, sorted.
func namesOf(leaf *x509.Certificate) []string {
	names := slices.Clone(leaf.DNSNames)
	for _, ip := range leaf.IPAddresses {
		names = append(names, ip.String())
	}
	slices.Sort(names)
	return names
}
