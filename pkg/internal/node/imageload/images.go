package imageload

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/platforms"
	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/kindlike/kindlike/pkg/internal/input/limit"
)

const (
	dockerManifestFile = "manifest.json"
	// A document is parsed for each reference to it, and these bound the sum. An image has a few hundred separators.
	maxParsedBytes      = 32 << 20
	maxParsedSeparators = 500_000
	maxIndexDepth       = 16
	// Docker builds no image with more than 127 layers, and overlayfs mounts none with more than 500.
	maxLayers = 1000
)

var errManyLayers = limit.Exceeded(maxLayers, "layers in one image", "build it with fewer")

// image is one platform's image, all of whose blobs the archive has.
type image struct {
	target   ocispec.Descriptor
	manifest ocispec.Manifest
	platform ocispec.Platform
	names    []string
	// ids are the digests by which an engine may know it: its config's, its manifest's, and those of indexes above it.
	ids []digest.Digest
}

// images returns the archive's images, each for the platform that suits the nodes best.
func (a *archive) images(nodes platforms.MatchComparer) (found []image, err error) {
	if index, ok := a.entry(ocispec.ImageIndexFile); ok {
		found, err = a.ociImages(index, nodes)
	} else if list, ok := a.entry(dockerManifestFile); ok {
		found, err = a.dockerImages(list)
	} else {
		return nil, errNotAnArchive
	}
	// A platform that could not be read is skipped, and one past a limit must not be.
	if a.pastLimit != nil {
		return nil, explain(a.pastLimit, false)
	}
	if err == nil && len(found) == 0 {
		err = errors.New("the archive has no images")
	}
	return found, err
}

func parse[T any](a *archive, blob digest.Digest) (parsed T, err error) {
	document, ok := a.documents[blob]
	a.countParsing(document)
	switch {
	case a.pastLimit != nil:
		return parsed, a.pastLimit
	case !ok && a.blobs[blob].Size > maxDocument:
		a.pastLimit = errLargeDocument
		return parsed, a.pastLimit
	case !ok:
		return parsed, fmt.Errorf("the archive lacks %s", blob)
	}
	if err := json.Unmarshal(document, &parsed); err != nil {
		return parsed, fmt.Errorf("the archive is damaged: %s: %w", blob, err)
	}
	return parsed, nil
}

func (a *archive) countParsing(document []byte) {
	if a.pastLimit != nil {
		return
	}
	const scope = "in the manifests and configs that its images refer to"
	a.parsedBytes += len(document)
	a.parsedSeparators += limit.Separators(document)
	if a.parsedBytes > maxParsedBytes {
		a.pastLimit = limit.ExceededBytes(maxParsedBytes, scope, saveFewer)
	} else if a.parsedSeparators > maxParsedSeparators {
		a.pastLimit = limit.Exceeded(maxParsedSeparators, limit.SeparatorsName+" "+scope, saveFewer)
	}
}

type dockerEntry struct {
	Config           string
	RepoTags, Layers []string
}

func (a *archive) dockerImages(list ocispec.Descriptor) (found []image, err error) {
	entries, err := parse[[]dockerEntry](a, list.Digest)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		if len(entry.Layers) > maxLayers {
			return nil, explain(errManyLayers, false)
		}
		var blobs []ocispec.Descriptor
		for _, name := range append([]string{entry.Config}, entry.Layers...) {
			blob, ok := a.entry(name)
			if !ok {
				return nil, fmt.Errorf("the archive lacks %s; save it again", name)
			}
			blobs = append(blobs, blob)
		}
		blobs[0].MediaType = ocispec.MediaTypeImageConfig
		manifest, err := json.Marshal(ocispec.Manifest{
			Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: ocispec.MediaTypeImageManifest,
			Config: blobs[0], Layers: blobs[1:],
		})
		if err != nil {
			return nil, err
		}
		target := ocispec.Descriptor{MediaType: ocispec.MediaTypeImageManifest, Digest: digest.FromBytes(manifest)}
		a.documents[target.Digest] = manifest
		made, err := a.manifestImage(target)
		if err != nil {
			return nil, err
		}
		made.names = entry.RepoTags
		found = append(found, made)
	}
	return found, nil
}

func (a *archive) ociImages(top ocispec.Descriptor, nodes platforms.MatchComparer) (found []image, err error) {
	index, err := parse[ocispec.Index](a, top.Digest)
	if err != nil {
		return nil, err
	}
	for _, group := range groupByImage(index.Manifests) {
		candidates, err := a.complete(group, map[digest.Digest]bool{}, 0)
		if len(candidates) == 0 && err == nil {
			continue
		}
		if len(candidates) == 0 {
			name := cmp.Or(imageKey(group[0]), "the image")
			return nil, fmt.Errorf("no platform of %s is complete: %w; pull the image and save it again", name, err)
		}
		best := candidates[0]
		for _, candidate := range candidates {
			if nodes.Less(candidate.platform, best.platform) {
				best = candidate
			}
		}
		if name := nameOf(group[0].Annotations); name != "" {
			best.names = []string{name}
		}
		found = append(found, best)
	}
	return found, nil
}

// groupByImage is for tools that list one image's platforms and attestations at the top, with one name or none.
func groupByImage(manifests []ocispec.Descriptor) (groups [][]ocispec.Descriptor) {
	positions := map[string]int{}
	for _, listed := range manifests {
		key := imageKey(listed)
		if i, seen := positions[key]; seen {
			groups[i] = append(groups[i], listed)
			continue
		}
		positions[key] = len(groups)
		groups = append(groups, []ocispec.Descriptor{listed})
	}
	return groups
}

func imageKey(listed ocispec.Descriptor) string {
	if listed.Platform != nil {
		return nameOf(listed.Annotations)
	}
	return cmp.Or(nameOf(listed.Annotations), listed.Digest.String())
}

// nameOf ignores a reference that is only a tag, such as "latest": that names no image.
func nameOf(annotations map[string]string) string {
	if ref := annotations[ocispec.AnnotationRefName]; strings.ContainsAny(ref, "/:") {
		return cmp.Or(annotations[images.AnnotationImageName], ref)
	}
	return annotations[images.AnnotationImageName]
}

func isAttestation(d ocispec.Descriptor) bool {
	return d.Annotations["vnd.docker.reference.type"] != "" || d.Annotations["io.containerd.manifest.subject"] != "" ||
		(d.Platform != nil && d.Platform.OS == "unknown")
}

// complete returns the images below listed whose blobs are all in the archive, and what the last other one lacks.
func (a *archive) complete(listed []ocispec.Descriptor, visited map[digest.Digest]bool, depth int) ([]image, error) {
	if depth > maxIndexDepth {
		a.pastLimit = limit.Exceeded(maxIndexDepth, "levels of indexes", "list the images in one index")
		return nil, a.pastLimit
	}
	var found []image
	var lastErr error
	for _, each := range listed {
		if isAttestation(each) || visited[each.Digest] {
			continue
		}
		visited[each.Digest] = true
		if !images.IsIndexType(each.MediaType) {
			if one, err := a.manifestImage(each); err != nil {
				lastErr = err
			} else {
				found = append(found, one)
			}
			continue
		}
		index, err := parse[ocispec.Index](a, each.Digest)
		below, belowErr := a.complete(index.Manifests, visited, depth+1)
		for _, one := range below {
			one.ids = append(one.ids, each.Digest)
			found = append(found, one)
		}
		lastErr = cmp.Or(err, belowErr, lastErr)
	}
	return found, lastErr
}

func (a *archive) manifestImage(target ocispec.Descriptor) (image, error) {
	manifest, err := parse[ocispec.Manifest](a, target.Digest)
	if err != nil {
		return image{}, err
	}
	if len(manifest.Layers) > maxLayers {
		a.pastLimit = errManyLayers
	}
	config, err := parse[ocispec.Image](a, manifest.Config.Digest)
	if err != nil {
		return image{}, err
	}
	for _, layer := range manifest.Layers {
		if a.blobs[layer.Digest].Digest == "" {
			return image{}, fmt.Errorf("the archive lacks the layer %s", layer.Digest)
		}
	}
	size := int64(len(a.documents[target.Digest]))
	return image{
		target:   ocispec.Descriptor{MediaType: target.MediaType, Digest: target.Digest, Size: size},
		manifest: manifest, platform: config.Platform, ids: []digest.Digest{manifest.Config.Digest, target.Digest},
	}, nil
}

// referenceFor returns the full name by which pods can use an image that was given as
// a tag, a digest or an ID. With nothing given, or only an ID, it makes one up from id.
func referenceFor(given string, id digest.Digest) (name string, untagged bool, err error) {
	hex := strings.TrimPrefix(id.String(), "sha256:")
	if strings.HasPrefix(hex, strings.TrimPrefix(given, "sha256:")) {
		// Its registry can never resolve, and a tag other than "latest" keeps the kubelet from trying.
		return "kindlike.invalid/loaded:" + hex[:min(12, len(hex))], true, nil
	}
	parsed, err := reference.ParseDockerRef(given)
	if err != nil {
		return "", false, fmt.Errorf("%q is not an image name: %w", given, err)
	}
	_, untagged = parsed.(reference.Digested)
	return parsed.String(), untagged, nil
}
