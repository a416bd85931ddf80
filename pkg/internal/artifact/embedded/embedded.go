// Package embedded reads the files of the images directory, which are compiled into the binary.
// A name that is not there is a bug in kindlike, so these functions panic on one.
package embedded

import (
	"io/fs"
	"strings"

	"github.com/kindlike/kindlike/images"
	"github.com/kindlike/kindlike/pkg/internal/artifact/cache"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
)

// Read returns one file.
func Read(name string) []byte {
	data, err := images.Files.ReadFile(name)
	if err != nil {
		panic(err)
	}
	return data
}

// Tree returns the files below dir, tests aside, with their paths relative to it.
func Tree(dir string) (files []tarstream.File) {
	err := fs.WalkDir(images.Files, dir, func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && !strings.HasSuffix(name, "_test.go") {
			files = append(files, tarstream.File{Path: strings.TrimPrefix(name, dir+"/"), Mode: 0o644, Data: Read(name)})
		}
		return err
	})
	if err != nil {
		panic(err)
	}
	return files
}

// Key returns a name for the content of the directories.
func Key(dirs ...string) string {
	var inputs []string
	for _, dir := range dirs {
		for _, file := range Tree(dir) {
			inputs = append(inputs, dir, file.Path, string(file.Data))
		}
	}
	return cache.Key(inputs...)
}

// BasePackages lists the Debian packages that every node has.
func BasePackages() []string {
	return strings.Fields(string(Read("base/packages.txt")))
}
