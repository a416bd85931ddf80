package imagearchive

import (
	"archive/tar"
	"io"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/kindlike/kindlike/pkg/internal/tarstream"
)

func TestFlattenAppliesWhiteoutsAndKeepsCapabilitiesAndSettings(t *testing.T) {
	const capability = "SCHILY.xattr.security.capability"
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	dir := t.TempDir()
	base, layered, flat := filepath.Join(dir, "base"), filepath.Join(dir, "layered"), filepath.Join(dir, "flat")
	check(Image{Name: "example/a:1", Arch: "amd64", Config: v1.Config{User: "7"}, Files: []tarstream.File{
		{Path: "/dns", PAX: map[string]string{capability: "\x01\x00"}}, {Path: "/gone"}, {Path: "/dir/old"},
	}}.Write(base))
	image, err := tarball.ImageFromPath(base, nil)
	check(err)
	top, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) {
		return tarstream.Reader([]tarstream.File{{Path: ".wh.gone"}, {Path: "dir/.wh..wh..opq"}, {Path: "dir/new"}}), nil
	})
	check(err)
	image, err = mutate.AppendLayers(image, top)
	check(err)
	check(Save(layered, "example/a:1", image))

	check(Flatten(layered, flat, "example/b:2", "arm64"))

	image, err = tarball.ImageFromPath(flat, nil)
	check(err)
	layers, err := image.Layers()
	check(err)
	config, err := image.ConfigFile()
	check(err)
	if len(layers) != 2 || config.Config.User != "7" || config.Architecture != "arm64" {
		t.Fatalf("%d layers, %+v", len(layers), config)
	}
	content, err := layers[0].Uncompressed()
	check(err)
	defer content.Close()
	got, entries := map[string]string{}, tar.NewReader(content)
	for header, err := entries.Next(); err == nil; header, err = entries.Next() {
		got[header.Name] = header.PAXRecords[capability]
	}
	if diff := cmp.Diff(map[string]string{"dns": "\x01\x00", "dir/new": ""}, got); diff != "" {
		t.Error(diff)
	}
}
