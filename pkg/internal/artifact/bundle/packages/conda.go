package packages

import (
	"bytes"
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/kindlike/kindlike/pkg/internal/artifact/bundle"
	"github.com/kindlike/kindlike/pkg/internal/artifact/hostcmd"
)

// condaClient returns the first conda client that is installed, or else the one to install.
func condaClient() string {
	for _, client := range []string{"micromamba", "mamba", "conda"} {
		if _, err := exec.LookPath(client); err == nil {
			return client
		}
	}
	return "micromamba"
}

// condaCreate is the command that installs packages in a new directory, without their dependencies.
func (s *Source) condaCreate(prefix string, specs ...string) hostcmd.Command {
	platform := map[string]string{"amd64": "linux-64", "arm64": "linux-aarch64"}[s.arch]
	return hostcmd.Command{Env: []string{"CONDA_SUBDIR=" + platform}, Args: append([]string{
		condaClient(), "create", "--yes", "--prefix", prefix, "--override-channels", "--channel", "conda-forge", "--no-deps",
	}, specs...)}
}

func (s *Source) installKubernetes(ctx context.Context, prefix string) error {
	install := s.condaCreate(prefix, "runc==1.4.1", "libseccomp=2.6")
	for _, part := range []string{"server", "node", "client"} {
		install.Args = append(install.Args, "kubernetes-"+part+"=="+s.version.Bare())
	}
	return s.cache.Report.Step("Fetching Kubernetes "+s.version.String()+" from conda-forge", func() error {
		if err := install.Run(ctx); err != nil {
			return fmt.Errorf("cannot install Kubernetes %s for %s from conda-forge "+
				"('%s search -c conda-forge kubernetes-server' lists its versions): %w", s.version, s.arch, condaClient(), err)
		}
		return nil
	})
}

// addRunc takes conda-forge's runc, which unlike Debian's runs on old C libraries. It needs a new
// libseccomp, and has the directory that conda installed it in written into it, so that is changed.
func addRunc(b *bundle.Bundle, prefix string) error {
	const library = "libseccomp.so.2"
	binary, err := os.ReadFile(filepath.Join(prefix, "bin", "runc"))
	if err != nil {
		return err
	}
	parsed, err := elf.NewFile(bytes.NewReader(binary))
	if err != nil {
		return fmt.Errorf("conda-forge's runc: %w", err)
	}
	searched, err := parsed.DynString(elf.DT_RPATH)
	if err != nil || len(searched) != 1 || len(searched[0]) < len(bundle.LibraryDir) {
		return errors.Join(errors.New("conda-forge's runc has no library path to change; use the release source"), err)
	}
	fixed := make([]byte, len(searched[0]))
	copy(fixed, bundle.LibraryDir)
	b.Libraries = []string{library}
	patched := bytes.NewReader(bytes.ReplaceAll(binary, []byte(searched[0]), fixed))
	return errors.Join(b.Put("bin/runc", patched), b.Copy(library, filepath.Join(prefix, "lib", library)))
}
