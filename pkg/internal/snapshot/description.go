package snapshot

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kindlike/kindlike/pkg/internal/input/format"
	"github.com/kindlike/kindlike/pkg/internal/input/limit"
)

const (
	maxName        = 63
	maxDescription = 16 << 20
	maxSeparators  = 300_000
	maxVolumes     = 10_000
	maxImages      = 2_000
	maxBlobs       = 15_000
	// maxSize bounds the blobs together, and also the files of all volumes with their holes.
	maxSize = 1 << 40

	takeSmaller = "take a snapshot of a cluster with fewer or smaller volumes and images"
)

var errSize = limit.Exceeded(maxSize>>30, "GiB of data", takeSmaller)

func isObjectName(name string) bool { return len(validation.IsDNS1123Subdomain(name)) == 0 }

// CheckName returns an error unless name can be a snapshot's. No such name is a path.
func CheckName(name string) error {
	if len(name) > maxName || !isObjectName(name) {
		return fmt.Errorf("%.80q is not a valid snapshot name; use up to %d lower-case letters, digits, '-' and '.', "+
			"with a letter or digit at each end and on both sides of each '.'", name, maxName)
	}
	return nil
}

// Size is the size of the snapshot's blobs, each counted once. Other snapshots may share them.
func (s Snapshot) Size() (size int64) {
	for _, blob := range s.blobs() {
		size += blob.Size
	}
	return size
}

// blobs returns each blob once.
func (s Snapshot) blobs() []Blob {
	all := []Blob{s.Objects}
	if s.Pristine != (Blob{}) {
		all = append(all, s.Pristine)
	}
	for _, volume := range s.Volumes {
		all = append(all, volume.Data)
	}
	for _, image := range s.Images {
		all = append(all, image.Manifest)
		all = append(all, image.Blobs...)
	}
	var distinct []Blob
	seen := map[Blob]bool{}
	for _, blob := range all {
		if !seen[blob] {
			distinct = append(distinct, blob)
		}
		seen[blob] = true
	}
	return distinct
}

// readDescription reads just enough for decode to see that a description is too large.
func readDescription(r io.Reader) ([]byte, error) {
	return io.ReadAll(io.LimitReader(r, maxDescription+1))
}

// decode parses and checks a description. remedy is for a damaged one.
func decode(what string, data []byte, remedy string) (Snapshot, error) {
	const scope = "in its description"
	if len(data) > maxDescription {
		return Snapshot{}, fmt.Errorf("%s %w", what, limit.ExceededBytes(maxDescription, scope, takeSmaller))
	}
	if limit.Separators(data) > maxSeparators {
		excess := limit.Exceeded(maxSeparators, limit.SeparatorsName+" "+scope, takeSmaller)
		return Snapshot{}, fmt.Errorf("%s %w", what, excess)
	}
	described, err := format.Decode[Snapshot](what, data, FormatVersion)
	if format.IsTooNew(err) {
		return Snapshot{}, err
	}
	if err != nil {
		return Snapshot{}, fmt.Errorf("%w; %s", err, remedy)
	}
	if err := described.checkLimits(); err != nil {
		return Snapshot{}, fmt.Errorf("%s %w", what, err)
	}
	if err := described.check(); err != nil {
		return Snapshot{}, fmt.Errorf("%s is damaged: %w; %s", what, err, remedy)
	}
	return described, nil
}

func (s Snapshot) checkLimits() error {
	blobs := s.blobs()
	switch {
	case len(s.Volumes) > maxVolumes:
		return limit.Exceeded(maxVolumes, "volumes", takeSmaller)
	case len(s.Images) > maxImages:
		return limit.Exceeded(maxImages, "images", takeSmaller)
	case len(blobs) > maxBlobs:
		return limit.Exceeded(maxBlobs, "blobs", takeSmaller)
	}
	// The first test keeps the sum from overflowing.
	if slices.ContainsFunc(blobs, func(b Blob) bool { return b.Size > maxSize }) || s.Size() > maxSize {
		return errSize
	}
	return nil
}

func (s Snapshot) check() error {
	switch {
	case s.FormatVersion < 1:
		return errors.New("the description has no format version")
	case s.Config == nil:
		return errors.New("the description has no config")
	case CheckName(s.Name) != nil:
		return fmt.Errorf("%.80q is not a valid snapshot name", s.Name)
	}
	seen := map[digest.Digest]bool{}
	for _, blob := range s.blobs() {
		if err := blob.check(); err != nil {
			return err
		}
		if seen[blob.Digest] {
			return fmt.Errorf("blob %s has two sizes", blob.Digest)
		}
		seen[blob.Digest] = true
	}
	return errors.Join(
		checkNames("node", s.Nodes, func(n Node) string { return n.Name }, isObjectName),
		checkNames("volume", s.Volumes, func(v Volume) string { return v.Name }, isObjectName),
		checkNames("image", s.Images, func(i Image) string { return i.Name }, isImageName))
}

func isImageName(name string) bool {
	_, err := reference.ParseDockerRef(name)
	return err == nil
}

func checkNames[T any](kind string, all []T, nameOf func(T) string, valid func(string) bool) error {
	seen := map[string]bool{}
	for _, each := range all {
		name := nameOf(each)
		if !valid(name) {
			return fmt.Errorf("%.80q is not a valid %s name", name, kind)
		}
		if seen[name] {
			return fmt.Errorf("%s %q is listed twice", kind, name)
		}
		seen[name] = true
	}
	return nil
}
