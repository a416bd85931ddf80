// Package imagearchive makes flat container images, in the format of "docker save".
package imagearchive

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/klauspost/compress/gzip"

	"github.com/kindlike/kindlike/pkg/internal/tarstream"
)

// SearchPath is the usual PATH of a container, as an environment entry.
const SearchPath = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// Image is an image to make.
type Image struct {
	Name, Arch string
	Config     v1.Config
	// Base, if set, is the path of a tar archive whose entries come before Files.
	Base  string
	Files []tarstream.File
}

// Write saves the image at path.
func (i Image) Write(path string) error {
	i.Config.Env = append([]string{SearchPath}, i.Config.Env...)
	return save(path, i.Name, i.Arch, i.Config, func(w io.Writer) error {
		layer := tar.NewWriter(w)
		if i.Base != "" {
			if err := copyEntries(layer, i.Base); err != nil {
				return err
			}
		}
		return errors.Join(tarstream.Append(layer, i.Files), layer.Close())
	})
}

// Flatten saves the image in the archive from at path, with its files in one layer and the given name.
// A second layer repeats the directories; see [writeSkeleton].
// File capabilities and the image's settings are kept. Its architecture is not: upstream has mislabelled arm64 images.
func Flatten(from, path, imageName, arch string) error {
	image, err := tarball.ImageFromPath(from, nil)
	if err != nil {
		return err
	}
	config, err := image.ConfigFile()
	if err != nil {
		return err
	}
	var top bytes.Buffer
	files := func(w io.Writer) error {
		merged := mutate.Extract(image)
		err := writeSkeleton(&top, io.TeeReader(merged, w))
		_, restErr := io.Copy(w, merged)
		return errors.Join(err, restErr, merged.Close())
	}
	skeleton := func(w io.Writer) error {
		_, err := top.WriteTo(w)
		return err
	}
	return save(path, imageName, arch, config.Config, files, skeleton)
}

// Save writes an image as it is.
func Save(path, imageName string, image v1.Image) error {
	tag, err := name.NewTag(imageName)
	if err != nil {
		return err
	}
	return tarball.WriteToFile(path, tag, image)
}

func save(path, imageName, arch string, config v1.Config, layers ...func(io.Writer) error) error {
	settings := &v1.ConfigFile{OS: "linux", Architecture: arch, Config: config, RootFS: v1.RootFS{Type: "layers"}}
	image, err := mutate.ConfigFile(empty.Image, settings)
	if err != nil {
		return err
	}
	for i, write := range layers {
		packed := fmt.Sprint(path, ".layer", i)
		defer os.Remove(packed)
		layer, err := packLayer(packed, write)
		if err != nil {
			return err
		}
		image, err = mutate.AppendLayers(image, layer)
		if err != nil {
			return err
		}
	}
	return Save(path, imageName, image)
}

// packLayer compresses a layer once, into a file, because it is read several times.
func packLayer(path string, write func(io.Writer) error) (v1.Layer, error) {
	packed, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	packer, _ := gzip.NewWriterLevel(packed, gzip.BestSpeed) // The level is valid.
	if err := errors.Join(write(packer), packer.Close(), packed.Close()); err != nil {
		return nil, err
	}
	return tarball.LayerFromFile(path)
}

func copyEntries(to *tar.Writer, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	for from := tar.NewReader(file); ; {
		header, err := from.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if err := to.WriteHeader(header); err != nil {
			return err
		}
		if _, err := io.Copy(to, from); err != nil {
			return err
		}
	}
}
