// Prebuild compiles the node agent into images/prebuilt, for the kindlike binary to carry.
// "make build" runs it from the top of the repository.
package main

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"log"
	"os"
	"path/filepath"

	"github.com/moby/sys/atomicwriter"

	"github.com/kindlike/kindlike/pkg/internal/artifact/agent"
)

const dir = "images/prebuilt"

func main() {
	for _, arch := range []string{"amd64", "arm64"} {
		if err := prebuild(arch); err != nil {
			log.Fatal(err)
		}
	}
}

func prebuild(arch string) error {
	path := filepath.Join(dir, agent.PrebuiltName(arch))
	if _, err := os.Stat(path); err == nil {
		return nil
	}
	binary, err := agent.Compile(context.Background(), arch)
	if err != nil {
		return err
	}
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	_, writeErr := packer.Write(binary)
	outdated, globErr := filepath.Glob(filepath.Join(dir, "agent-"+arch+"-*.gz"))
	err = errors.Join(writeErr, packer.Close(), globErr)
	for _, old := range outdated {
		err = errors.Join(err, os.Remove(old))
	}
	if err != nil {
		return err
	}
	return atomicwriter.WriteFile(path, packed.Bytes(), 0o644)
}
