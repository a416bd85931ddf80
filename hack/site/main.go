// Site turns the README and the pages in site/ into HTML. "make site" runs it from the top of the repository.
package main

import (
	"errors"
	"log"
	"os"
	"path/filepath"
)

const outDir = "bin/site"

func main() {
	if err := write(); err != nil {
		log.Fatal(err)
	}
	log.Printf("open %s", filepath.Join(outDir, "index.html"))
}

func write() error {
	files, err := build(os.DirFS("."))
	if err != nil {
		return err
	}
	err = errors.Join(os.RemoveAll(outDir), os.MkdirAll(outDir, 0o755))
	for name, content := range files {
		err = errors.Join(err, os.WriteFile(filepath.Join(outDir, name), content, 0o644))
	}
	return err
}
