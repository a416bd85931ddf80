// Package kubeversion reads Kubernetes versions as users write them.
package kubeversion

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"
)

// OldestMinor is the oldest Kubernetes 1.x that node images are built for.
const OldestMinor = 30

// Version is a Kubernetes 1.x version.
type Version struct {
	Minor int
	// Patch is what follows the minor version, such as "3" or "0-rc.1". It is empty for "1.34".
	Patch string
}

var pattern = regexp.MustCompile(`^v?1\.(\d{1,3})(?:\.(\d+(?:[-+][-+.0-9A-Za-z]+)?))?$`)

// Parse reads "1.34.3", "v1.34.3", "v1.35.0-rc.1" or "1.34".
func Parse(text string) (Version, error) {
	match := pattern.FindStringSubmatch(strings.TrimSpace(text))
	if match == nil {
		return Version{}, fmt.Errorf("%q is not a Kubernetes version; write one like 1.34.3 or 1.34", text)
	}
	minor, err := strconv.Atoi(match[1])
	return Version{Minor: minor, Patch: match[2]}, err
}

// Bare is the version without the "v" that String gives it.
func (v Version) Bare() string {
	return strings.TrimSuffix(fmt.Sprintf("1.%d.%s", v.Minor, v.Patch), ".")
}

func (v Version) String() string { return "v" + v.Bare() }

// Matches reports whether a version that was asked for, which may lack its patch or be zero, is met by another.
func (v Version) Matches(actual Version) bool {
	return v.Minor == 0 || v == actual || v == Version{Minor: actual.Minor}
}

// Compare orders two versions. One that lacks its patch equals any of its minor version.
func (v Version) Compare(other Version) int {
	own, ownErr := version.ParseSemantic(v.String())
	theirs, theirsErr := version.ParseSemantic(other.String())
	switch {
	case ownErr != nil || theirsErr != nil:
		return cmp.Compare(v.Minor, other.Minor)
	case own.LessThan(theirs):
		return -1
	case theirs.LessThan(own):
		return 1
	}
	return 0
}
