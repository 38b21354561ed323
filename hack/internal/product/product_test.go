package product

import (
	"errors"
	"os"
	"regexp"
	"slices"
	"testing"

	"valkeeper.dev/valkeeper/hack/internal/command"
)

func TestAChosenVersionMustSuitTagsAndCharts(t *testing.T) {
	for chosen, valid := range map[string]bool{
		"v1.2.3": true, "1.2.3": true, "v0.1.0-rc.1": true,
		"v1": false, "latest": false, "v1.2.3+build": false, "v01.2.3": false, "v1.2.3 -X a=b": false, "v1.2.3-/../x": false,
	} {
		t.Setenv("VALKEEPER_VERSION", chosen)
		got, err := CurrentVersion(t.Context())
		if valid && (err != nil || string(got) != chosen) || !valid && !errors.Is(err, ErrBadVersion) {
			t.Errorf("%q gave %q, %v", chosen, got, err)
		}
	}
}

func TestTheDefaultVersionFollowsGit(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("VALKEEPER_VERSION", "")
	t.Setenv("GIT_CONFIG_GLOBAL", os.DevNull)
	commit := []string{"-c", "user.name=test", "-c", "user.email=test@example.test", "commit", "--allow-empty", "--message", "work"}
	for _, step := range []struct {
		git  []string
		want string
	}{
		{[]string{"init"}, `^v0\.0\.0-dev$`},
		{commit, `^v0\.0\.0-g[0-9a-f]+$`},
		{[]string{"tag", "v1.2.3"}, `^v1\.2\.3$`},
		{commit, `^v1\.2\.3-1-g[0-9a-f]+$`},
	} {
		if err := command.Run(t.Context(), "git", step.git...); err != nil {
			t.Fatal(err)
		}
		if got, err := CurrentVersion(t.Context()); err != nil || !regexp.MustCompile(step.want).MatchString(string(got)) {
			t.Errorf("after git %v: got %q, %v; want %s", step.git, got, err, step.want)
		}
	}
}

func TestParsePlatforms(t *testing.T) {
	got, err := ParsePlatforms("linux/amd64, windows/arm64")
	if want := []Platform{{"linux", "amd64"}, {"windows", "arm64"}}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v; want %v", got, err, want)
	}
	for _, list := range []string{"", "linux", "linux/arm/v7"} {
		if _, err := ParsePlatforms(list); !errors.Is(err, ErrBadPlatforms) {
			t.Errorf("%q gave %v, want ErrBadPlatforms", list, err)
		}
	}
}
