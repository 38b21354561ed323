package product

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// ErrBadPlatforms means that a list of platforms is empty or misspelt.
var ErrBadPlatforms = errors.New("give platforms as OS/ARCH, such as linux/amd64")

var platformPattern = regexp.MustCompile(`^([a-z0-9]+)/([a-z0-9]+)$`)

// Platform is a pair of GOOS and GOARCH.
type Platform struct{ OS, Arch string }

// ParsePlatforms reads a list that spaces or commas divide.
func ParsePlatforms(list string) ([]Platform, error) {
	var platforms []Platform
	for word := range strings.FieldsSeq(strings.ReplaceAll(list, ",", " ")) {
		parts := platformPattern.FindStringSubmatch(word)
		if parts == nil {
			return nil, fmt.Errorf("%q: %w", word, ErrBadPlatforms)
		}
		platforms = append(platforms, Platform{OS: parts[1], Arch: parts[2]})
	}
	if len(platforms) == 0 {
		return nil, ErrBadPlatforms
	}
	return platforms, nil
}

func (p Platform) String() string { return p.OS + "-" + p.Arch }

// Program returns the name that a program's file needs there.
func (p Platform) Program(name string) string {
	if p.OS == "windows" {
		return name + ".exe"
	}
	return name
}
