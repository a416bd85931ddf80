package packages

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/kindlike/kindlike/pkg/internal/artifact/cache"
	"github.com/kindlike/kindlike/pkg/internal/artifact/embedded"
	"github.com/kindlike/kindlike/pkg/internal/artifact/hostcmd"
)

const (
	suite = "trixie"
	// DebianMirrorVariable overrides the Debian mirror.
	DebianMirrorVariable = "KINDLIKE_DEBIAN_MIRROR"
)

// system is a Debian root filesystem to make.
type system struct {
	purpose string
	// variant is mmdebstrap's: "extract" unpacks packages without installing them.
	variant  string
	packages []string
}

func nodeSystem() system { return system{"the node", "apt", embedded.BasePackages()} }

// proxySystem also provides busybox, and the loader that conda-forge's servers need.
var proxySystem = system{"kube-proxy", "extract", []string{
	"base-files", "busybox-static", "conntrack", "ipset", "iptables", "kmod", "nftables",
}}

// rootFS returns the path of a system's tar archive.
func (s *Source) rootFS(ctx context.Context, want system) (string, error) {
	entry := fmt.Sprintf("parts/debian-%s-%s.tar", s.arch, cache.Key(suite, fmt.Sprint(want)))
	return s.cache.Resume(ctx, entry, func(partial string) error {
		args := []string{
			"mmdebstrap", "--format=tar", "--skip=output/dev", "--variant=" + want.variant, "--architectures=" + s.arch,
			"--include=" + strings.Join(want.packages, ","), suite, partial,
		}
		if mirror := debianMirror(ctx); mirror != "" {
			args = append(args, mirror)
		}
		return s.cache.Report.Step("Fetching Debian packages for "+want.purpose, func() error {
			return hostcmd.Command{Args: args}.Run(ctx)
		})
	})
}

// debianMirror returns the mirror that this machine uses, or "" to leave the choice to mmdebstrap.
func debianMirror(ctx context.Context) string {
	if mirror := os.Getenv(DebianMirrorVariable); mirror != "" {
		return mirror
	}
	var mirrors strings.Builder
	query := []string{"--format", "$(REPO_URI)", "Origin: Debian", "Label: Debian", "Identifier: Packages"}
	list := hostcmd.Command{Args: append([]string{"apt-get", "indextargets"}, query...), Stdout: &mirrors}
	// Indirect forms, such as mirror+file, point at files that the new system does not have.
	if list.Run(ctx) != nil || !strings.HasPrefix(mirrors.String(), "http") {
		return ""
	}
	first, _, _ := strings.Cut(mirrors.String(), "\n")
	return first
}
