package singlebinary

import (
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"os"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/input/checksum"
	"github.com/kindlike/kindlike/pkg/internal/node"
)

// CheckFiles finds the mistakes in the files that a config names, before any long work.
func CheckFiles(desired *config.Cluster) (problems error) {
	if desired.DistroBinary != "" {
		if _, _, err := inspect(desired.DistroBinary); err != nil {
			problems = fmt.Errorf("%s: %w", desired.Locate("distroBinary"), err)
		}
	}
	if _, err := os.Stat(desired.DistroImages); err != nil && desired.DistroImages != "" {
		missing := fmt.Errorf("%s: %w; name the air-gap archive there", desired.Locate("distroImages"), err)
		problems = errors.Join(problems, missing)
	}
	return problems
}

// inspect returns a binary's architecture, and whether anything is appended to it, as k0s's components are.
func inspect(path string) (arch string, appended bool, err error) {
	info, err := os.Stat(path)
	if err != nil {
		return "", false, fmt.Errorf("%w; name the binary with --distro-binary, or as distroBinary in the config", err)
	}
	file, err := elf.Open(path)
	if err != nil {
		return "", false, fmt.Errorf("%s is not a binary for Linux; give the one that the nodes are to run", path)
	}
	defer file.Close()
	var end uint64
	for _, section := range file.Sections {
		if section.Type != elf.SHT_NOBITS {
			end = max(end, section.Offset+section.FileSize)
		}
	}
	// The table of sections comes after them, and is far smaller than any component.
	const table = 1 << 20
	arch, known := map[elf.Machine]string{elf.EM_X86_64: "amd64", elf.EM_AARCH64: "arm64"}[file.Machine]
	if !known {
		arch = file.Machine.String()
	}
	return arch, uint64(info.Size()) > end+table, nil
}

// FetchBinaries takes the files that the config names, and downloads the release if it names no binary.
func (d *Driver) FetchBinaries(
	ctx context.Context, desired *config.Cluster, platform distro.Platform,
) (files distro.Binaries, err error) {
	files.Binary = node.Upload{From: desired.DistroBinary, To: d.Layout.BinaryPath(), Executable: true}
	files.Images = node.Upload{From: desired.DistroImages, To: imagesPath}
	if files.Binary.From == "" {
		if err := d.download(ctx, d.Release(platform), &files); err != nil {
			return distro.Binaries{}, err
		}
	}
	arch, embeds, err := inspect(files.Binary.From)
	if err != nil {
		return distro.Binaries{}, err
	}
	files.EmbedsComponents = embeds
	if arch != platform.Arch {
		return distro.Binaries{}, fmt.Errorf("%s is for %s, and a node is %s; give --distro-binary one for that, "+
			"or leave it out to download the release", files.Binary.From, arch, platform.Arch)
	}
	for _, upload := range []*node.Upload{&files.Binary, &files.Images} {
		if upload.From != "" && upload.Sum == "" {
			upload.Sum, err = checksum.OfFile(upload.From)
			if err != nil {
				return distro.Binaries{}, err
			}
		}
	}
	return files, nil
}
