package product

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"

	"valkeeper.dev/valkeeper/hack/internal/command"
)

// ErrBadVersion means that a version cannot serve as both an image's tag and a chart's version.
var ErrBadVersion = errors.New("give the version as v1.2.3 or v1.2.3-rc.1")

// Semantic versions without build metadata, whose "+" no image tag may hold.
var versionPattern = regexp.MustCompile(`^v?(0|[1-9]\d*)(\.(0|[1-9]\d*)){2}(-[0-9A-Za-z-]+(\.[0-9A-Za-z-]+)*)?$`)

// Version names a build.
type Version string

// CurrentVersion is VALKEEPER_VERSION, or else what git says of the checkout.
func CurrentVersion(ctx context.Context) (Version, error) {
	if chosen := os.Getenv("VALKEEPER_VERSION"); chosen != "" {
		if !versionPattern.MatchString(chosen) {
			return "", fmt.Errorf("%q: %w", chosen, ErrBadVersion)
		}
		return Version(chosen), nil
	}
	described, err := command.Output(exec.CommandContext(ctx, "git", "describe", "--tags", "--always", "--dirty", "--match", "v[0-9]*.[0-9]*.[0-9]*"))
	described = strings.TrimSpace(described)
	for _, candidate := range []string{described, "v0.0.0-g" + described} {
		if err == nil && versionPattern.MatchString(candidate) {
			return Version(candidate), nil
		}
	}
	// A source archive has no history, and builds all the same.
	return "v0.0.0-dev", nil
}

// Semantic is the version as Helm writes it.
func (v Version) Semantic() string { return strings.TrimPrefix(string(v), "v") }
