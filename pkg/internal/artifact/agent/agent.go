// Package agent supplies the node agent as a Linux binary, whatever system kindlike runs on.
package agent

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/kindlike/kindlike/images"
	"github.com/kindlike/kindlike/pkg/internal/artifact/embedded"
	"github.com/kindlike/kindlike/pkg/internal/artifact/hostcmd"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
)

// Version changes whenever the agent's source does.
func Version() string { return embedded.Key("agent") }

// PrebuiltName is the file in images/prebuilt that holds the agent for arch. It has the
// version in it, so that an agent left from older source is never taken.
func PrebuiltName(arch string) string { return fmt.Sprintf("agent-%s-%s.gz", arch, Version()) }

// Binary returns the agent for arch: the one that kindlike carries, or else a freshly compiled one.
func Binary(ctx context.Context, arch string, report progress.Reporter) (binary []byte, err error) {
	if packed, err := images.Files.ReadFile("prebuilt/" + PrebuiltName(arch)); err == nil {
		unpacked, err := gzip.NewReader(bytes.NewReader(packed))
		if err != nil {
			return nil, err
		}
		return io.ReadAll(unpacked)
	}
	if _, err := exec.LookPath("go"); err != nil {
		return nil, errors.New("this kindlike was built without its node agent, and there is no Go to compile it with; " +
			"install Go, or build kindlike with 'make build'")
	}
	err = report.Step("Compiling the node agent", func() error {
		binary, err = Compile(ctx, arch)
		return err
	})
	return binary, err
}

// Compile builds the agent from its embedded source. It needs Go, which downloads the modules in agent.mod.
func Compile(ctx context.Context, arch string) ([]byte, error) {
	dir, err := os.MkdirTemp("", "kindlike-agent-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	// Under its real name, the module's file would keep the directory from being embedded.
	realName := strings.NewReplacer("agent.mod", "go.mod", "agent.sum", "go.sum")
	for _, file := range embedded.Tree("agent") {
		path := filepath.Join(dir, realName.Replace(file.Path))
		err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, file.Data, file.Mode))
	}
	if err != nil {
		return nil, err
	}
	if err := hostcmd.Go(dir, arch, "build", "-ldflags=-s -w", "-o", "agent", ".").Run(ctx); err != nil {
		return nil, fmt.Errorf("compiling the node agent: %w", err)
	}
	return os.ReadFile(filepath.Join(dir, "agent"))
}
