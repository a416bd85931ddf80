package packages

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sync/errgroup"

	"github.com/kindlike/kindlike/pkg/internal/artifact/bundle"
	"github.com/kindlike/kindlike/pkg/internal/artifact/embedded"
	"github.com/kindlike/kindlike/pkg/internal/artifact/imagearchive"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
)

// Images tags each image with the version that was compiled. kubeadm chooses etcd's flags by its tag.
func (s *Source) Images() (bundle.Images, error) {
	etcd, etcdErr := s.etcdModule().versionOf("go.etcd.io/etcd/server/v3")
	coreDNS, coreDNSErr := nodeModule.versionOf("github.com/coredns/coredns")
	names := bundle.UpstreamImages(s.version, strings.TrimPrefix(etcd, "v")+"-0", coreDNS, "3.10.1")
	return names, errors.Join(etcdErr, coreDNSErr)
}

// bindServiceCapability is cap_net_bind_service=ep as the kernel stores it. CoreDNS needs it for port 53.
const bindServiceCapability = "\x01\x00\x00\x02" + "\x00\x04\x00\x00\x00\x00\x00\x00" + "\x00\x00\x00\x00\x00\x00\x00\x00"

// busyboxApplets are linked into the busybox image: what scripts and quick tests in pods reach for.
const busyboxApplets = "[ awk basename cat chmod chown cp cut date df dirname du echo env false find grep head hostname httpd id ip " +
	"kill ln ls mkdir mount mv nc netstat nslookup ping printf ps rm sed seq sh sleep sort stat tail tar tee test timeout touch tr " +
	"true uname uniq wc wget which whoami xargs"

func writeImages(ctx context.Context, b *bundle.Bundle, p parts) error {
	images, err := describeImages(b.Arch, p)
	if err != nil {
		return err
	}
	var group errgroup.Group
	group.SetLimit(runtime.NumCPU())
	for role, image := range images {
		image.Name, image.Arch = b.Images[role], b.Arch
		group.Go(func() error {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			return image.Write(b.Path(role.File()))
		})
	}
	return group.Wait()
}

// describeImages puts each program where upstream's image has it.
func describeImages(arch string, p parts) (map[bundle.Role]imagearchive.Image, error) {
	program := func(at, dir, name string) tarstream.File {
		return tarstream.File{Path: at, Mode: 0o755, From: filepath.Join(dir, name)}
	}
	tmp := tarstream.File{Path: "/tmp", Mode: fs.ModeDir | fs.ModeSticky | 0o777}

	busybox, err := takeProgram(p.proxySystem, "usr/bin/busybox", "/bin/busybox")
	if err != nil {
		return nil, err
	}
	shell := []tarstream.File{busybox, tmp, {Path: "/etc/passwd", Mode: 0o644, Data: []byte("root:x:0:0:root:/:/bin/sh\n")}}
	for applet := range strings.FieldsSeq(busyboxApplets) {
		shell = append(shell, tarstream.File{Path: "/bin/" + applet, Link: "busybox"})
	}
	coreDNS := program("/coredns", p.nodePrograms, "coredns")
	coreDNS.PAX = map[string]string{"SCHILY.xattr.security.capability": bindServiceCapability}

	images := map[bundle.Role]imagearchive.Image{
		bundle.Busybox: {Files: shell, Config: v1.Config{Cmd: []string{"sh"}}},
		bundle.CoreDNS: {Files: []tarstream.File{coreDNS}, Config: v1.Config{Entrypoint: []string{"/coredns"}, User: "65532:65532"}},
		bundle.Pause: {
			Files:  []tarstream.File{program("/pause", p.nodePrograms, "pause")},
			Config: v1.Config{Entrypoint: []string{"/pause"}, User: "65535:65535"},
		},
		bundle.Provisioner: {Files: []tarstream.File{tmp, program("/usr/bin/local-path-provisioner", p.nodePrograms, "local-path-provisioner")}},
		bundle.Etcd: {Files: []tarstream.File{
			tmp, program("/usr/local/bin/etcd", p.etcdPrograms, "server"), program("/usr/local/bin/etcdctl", p.etcdPrograms, "etcdctl"),
		}},
		bundle.Proxy: {Base: p.proxySystem, Files: []tarstream.File{
			{Path: "/usr/bin/sh", Link: "busybox"},
			{Path: "/usr/local/bin/kube-proxy", Mode: 0o755, Data: embedded.Read("parts/kube-proxy.sh")},
			program("/usr/local/libexec/kube-proxy", p.kubernetes, "kube-proxy"),
		}},
	}

	// conda-forge's servers use no library, but are started through the dynamic loader.
	place := map[string][2]string{
		"amd64": {"usr/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2", "/lib64/ld-linux-x86-64.so.2"},
		"arm64": {"usr/lib/aarch64-linux-gnu/ld-linux-aarch64.so.1", "/lib/ld-linux-aarch64.so.1"},
	}[arch]
	loader, err := takeProgram(p.proxySystem, place[0], place[1])
	for _, role := range []bundle.Role{bundle.APIServer, bundle.ControllerManager, bundle.Scheduler} {
		images[role] = imagearchive.Image{Files: []tarstream.File{tmp, loader, program("/usr/local/bin/"+string(role), p.kubernetes, string(role))}}
	}
	return images, err
}

// takeProgram reads an entry of a Debian system, to be put at another path.
func takeProgram(system, entry, at string) (tarstream.File, error) {
	archive, err := os.Open(system)
	if err != nil {
		return tarstream.File{}, err
	}
	defer archive.Close()
	for entries := tar.NewReader(archive); ; {
		header, err := entries.Next()
		if err != nil {
			return tarstream.File{}, fmt.Errorf("looking for %s in %s: %w", entry, system, err)
		}
		if path.Clean(header.Name) == entry && header.Typeflag == tar.TypeReg {
			data, err := io.ReadAll(entries)
			return tarstream.File{Path: at, Mode: 0o755, Data: data}, err
		}
	}
}
