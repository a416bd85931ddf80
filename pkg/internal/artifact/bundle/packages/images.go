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

	"github.com/kindlike/kindlike/pkg/internal/artifact/bundle"
	"github.com/kindlike/kindlike/pkg/internal/artifact/embedded"
	"github.com/kindlike/kindlike/pkg/internal/artifact/imagearchive"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
	"github.com/kindlike/kindlike/pkg/internal/task/parallel"
)

// Images tags each image with the version that was compiled. kubeadm chooses etcd's flags by its tag.
func (s *Source) Images() (bundle.Images, error) {
	etcd, etcdErr := s.etcdModule().versionOf("go.etcd.io/etcd/server/v3")
	coreDNS, coreDNSErr := nodeModule.versionOf("github.com/coredns/coredns")
	names := bundle.UpstreamImages(s.version, strings.TrimPrefix(etcd, "v")+"-0", coreDNS, "3.10.1")
	return names, errors.Join(etcdErr, coreDNSErr)
}

// bindServiceCapability is cap_net_bind_service=ep as the kernel stores it. CoreDNS needs it for port 53.
const bindServiceCapability = "\x01\x00\x00\x02\x00\x04\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"

// busyboxApplets are linked into the busybox image: what scripts and quick tests in pods reach for.
const busyboxApplets = `[ awk basename cat chmod chown cp cut date df dirname du echo env false find grep head
	hostname httpd id ip kill ln ls mkdir mount mv nc netstat nslookup ping printf ps rm sed seq sh sleep sort stat
	tail tar tee test timeout touch tr true uname uniq wc wget which whoami xargs`

func writeImages(ctx context.Context, b *bundle.Bundle, p parts) error {
	images, err := describeImages(b.Arch, p)
	if err != nil {
		return err
	}
	return parallel.Limited(ctx, runtime.NumCPU(), bundle.Roles, func(ctx context.Context, role bundle.Role) error {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		image := images[role]
		image.Name, image.Arch = b.Images[role], b.Arch
		return image.Write(b.Path(role.File()))
	})
}

// describeImages puts each binary where upstream's image has it.
func describeImages(arch string, p parts) (map[bundle.Role]imagearchive.Image, error) {
	binary := func(at, dir, name string) tarstream.File {
		return tarstream.File{Path: at, Mode: 0o755, From: filepath.Join(dir, name)}
	}
	tmp := tarstream.File{Path: "/tmp", Mode: fs.ModeDir | fs.ModeSticky | 0o777}

	busybox, err := takeBinary(p.proxySystem, "usr/bin/busybox", "/bin/busybox")
	if err != nil {
		return nil, err
	}
	passwd := tarstream.File{Path: "/etc/passwd", Mode: 0o644, Data: []byte("root:x:0:0:root:/:/bin/sh\n")}
	shell := []tarstream.File{busybox, tmp, passwd}
	for applet := range strings.FieldsSeq(busyboxApplets) {
		shell = append(shell, tarstream.File{Path: "/bin/" + applet, Link: "busybox"})
	}
	coreDNS := binary("/coredns", p.nodeBinaries, "coredns")
	coreDNS.PAX = map[string]string{"SCHILY.xattr.security.capability": bindServiceCapability}

	pause := binary("/pause", p.nodeBinaries, "pause")
	provisioner := binary("/usr/bin/local-path-provisioner", p.nodeBinaries, "local-path-provisioner")
	etcd := binary("/usr/local/bin/etcd", p.etcdBinaries, "server")
	etcdctl := binary("/usr/local/bin/etcdctl", p.etcdBinaries, "etcdctl")
	entrypoint := func(file tarstream.File, user string) imagearchive.Image {
		config := v1.Config{Entrypoint: []string{file.Path}, User: user}
		return imagearchive.Image{Files: []tarstream.File{file}, Config: config}
	}

	images := map[bundle.Role]imagearchive.Image{
		bundle.Busybox:     {Files: shell, Config: v1.Config{Cmd: []string{"sh"}}},
		bundle.CoreDNS:     entrypoint(coreDNS, "65532:65532"),
		bundle.Pause:       entrypoint(pause, "65535:65535"),
		bundle.Provisioner: {Files: []tarstream.File{tmp, provisioner}},
		bundle.Etcd:        {Files: []tarstream.File{tmp, etcd, etcdctl}},
		bundle.Proxy: {Base: p.proxySystem, Files: []tarstream.File{
			{Path: "/usr/bin/sh", Link: "busybox"},
			{Path: "/usr/local/bin/kube-proxy", Mode: 0o755, Data: embedded.Read("parts/kube-proxy.sh")},
			binary("/usr/local/libexec/kube-proxy", p.kubernetes, "kube-proxy"),
		}},
	}

	loader, err := takeLoader(p.proxySystem, arch)
	for _, role := range []bundle.Role{bundle.APIServer, bundle.ControllerManager, bundle.Scheduler} {
		server := binary("/usr/local/bin/"+string(role), p.kubernetes, string(role))
		images[role] = imagearchive.Image{Files: []tarstream.File{tmp, loader, server}}
	}
	return images, err
}

// takeLoader is for conda-forge's servers, which use no library, but are started through the dynamic loader.
func takeLoader(system, arch string) (tarstream.File, error) {
	place := map[string][2]string{
		"amd64": {"usr/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2", "/lib64/ld-linux-x86-64.so.2"},
		"arm64": {"usr/lib/aarch64-linux-gnu/ld-linux-aarch64.so.1", "/lib/ld-linux-aarch64.so.1"},
	}[arch]
	return takeBinary(system, place[0], place[1])
}

// takeBinary reads an entry of a Debian system, to be put at another path.
func takeBinary(system, entry, at string) (tarstream.File, error) {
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
