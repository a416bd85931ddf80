package packages

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/bundle"
	"github.com/kindlike/kindlike/pkg/internal/artifact/cache"
	"github.com/kindlike/kindlike/pkg/internal/artifact/hostcmd"
	"github.com/kindlike/kindlike/pkg/internal/artifact/imagearchive"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
)

// addonRevision must rise when this file's code changes what an add-on holds.
const addonRevision = "1"

var metricsServerModule = module{dir: "addons", name: "metrics-server", description: "metrics-server"}

// AddonKey changes whenever the recipe does.
func (*Source) AddonKey(name config.Addon) string {
	return cache.Key(addonRevision, bundle.AddonKey(name), fmt.Sprintf("%s", metricsServerModule.files()))
}

// FillAddon builds an add-on in an empty directory.
func (s *Source) FillAddon(ctx context.Context, name config.Addon, dir string) error {
	if err := s.Check(ctx); err != nil {
		return err
	}
	scratch := filepath.Join(dir, "scratch")
	if err := os.Mkdir(scratch, 0o755); err != nil {
		return err
	}
	getFiles := s.metricsServer
	if name == config.Ingress {
		getFiles = func(ctx context.Context) ([]tarstream.File, error) { return s.traefik(ctx, scratch) }
	}
	files, err := getFiles(ctx)
	if err != nil {
		return err
	}
	addon := bundle.BeginAddon(dir, name, s.arch)
	gatewayAPI := sync.OnceValues(func() (string, error) { return s.downloadGatewayAPI(ctx, scratch) })
	return s.cache.Report.Step("Packing the add-on "+string(name), func() error {
		settings := v1.Config{Entrypoint: []string{files[0].Path}}
		image := imagearchive.Image{Name: addon.Image, Arch: s.arch, Config: settings, Files: files}
		if err := image.Write(addon.ImagePath()); err != nil {
			return err
		}
		err := addon.Seal(func(file bundle.CRDFile) (string, error) {
			root, err := gatewayAPI()
			return filepath.Join(root, file.Path), err
		})
		return errors.Join(err, os.RemoveAll(scratch))
	})
}

// metricsServer returns the image's only file.
func (s *Source) metricsServer(ctx context.Context) ([]tarstream.File, error) {
	binaries, err := s.compile(ctx, metricsServerModule)
	return []tarstream.File{{Path: "/metrics-server", Mode: 0o755, From: filepath.Join(binaries, "metrics-server")}}, err
}

// traefik returns the image's files, the program first.
func (s *Source) traefik(ctx context.Context, scratch string) ([]tarstream.File, error) {
	prefix := filepath.Join(scratch, "conda")
	install := s.condaCreate(prefix, "traefik=="+strings.TrimPrefix(bundle.TraefikVersion, "v"))
	err := s.cache.Report.Step("Fetching Traefik from conda-forge", func() error { return install.Run(ctx) })
	if err != nil {
		return nil, fmt.Errorf("cannot install Traefik %s for %s from conda-forge, which builds it only for amd64; "+
			"use the release source, or a bundle made from it: %w", bundle.TraefikVersion, s.arch, err)
	}
	system, err := s.rootFS(ctx, proxySystem)
	if err != nil {
		return nil, err
	}
	loader, err := takeLoader(system, s.arch)
	program := tarstream.File{Path: "/usr/local/bin/traefik", Mode: 0o755, From: filepath.Join(prefix, "bin", "traefik")}
	return []tarstream.File{program, loader}, err
}

// downloadGatewayAPI returns the module's directory in Go's cache.
func (s *Source) downloadGatewayAPI(ctx context.Context, scratch string) (string, error) {
	// A module of its own keeps the go command from one that the cache may lie in.
	if err := os.WriteFile(filepath.Join(scratch, "go.mod"), []byte("module scratch\n"), 0o644); err != nil {
		return "", err
	}
	var output bytes.Buffer
	command := hostcmd.Go(scratch, s.arch, "mod", "download", "-json", "sigs.k8s.io/gateway-api@"+bundle.GatewayAPIVersion)
	command.Stdout = &output
	if err := command.Run(ctx); err != nil {
		return "", err
	}
	var module struct{ Dir string }
	err := json.Unmarshal(output.Bytes(), &module)
	return module.Dir, err
}
