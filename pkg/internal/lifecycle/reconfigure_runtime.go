package lifecycle

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/distro/diagnosis"
	"github.com/kindlike/kindlike/pkg/internal/input/patch"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/containerdconfig"
	"github.com/kindlike/kindlike/pkg/internal/node/nodefiles"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
	"github.com/kindlike/kindlike/pkg/internal/task/crashloop"
	"github.com/kindlike/kindlike/pkg/internal/task/parallel"
)

// This file is for the settings of containerd, registries and CAs, which reach a node alike in every distribution.

// runtimeFiles are those of a node's files that have to change.
type runtimeFiles struct {
	written []tarstream.File
	removed []string
	changes []distro.Change
}

func (f runtimeFiles) paths() []string {
	paths := slices.Clone(f.removed)
	for _, file := range f.written {
		paths = append(paths, file.Path)
	}
	return paths
}

var (
	removeScript = node.ShellScript{Name: "files-remove", Source: `for file; do
  rm -f -- "$file"
  rmdir -- "${file%/*}" 2>/dev/null || true
done`}

	// containerd starts without its CRI if only that refuses the config.
	containerdScript = node.ShellScript{Name: "containerd-restart", Source: `systemctl daemon-reload
systemctl restart containerd.service
crictl --timeout=30s info >/dev/null`}
)

func (f runtimeFiles) write(ctx context.Context, n node.Node) error {
	for _, file := range f.written {
		if err := node.ReplaceFile(ctx, n, file); err != nil {
			return err
		}
	}
	if len(f.removed) == 0 {
		return nil
	}
	_, err := removeScript.Run(ctx, n, f.removed...)
	return err
}

// restartContainerd leaves the pods running.
func restartContainerd(ctx context.Context, n node.Node) error {
	_, err := containerdScript.Run(ctx, n)
	if _, ran := errors.AsType[node.ExitStatus](err); !ran {
		return err
	}
	output := diagnosis.LastLines(ctx, n, "containerd")
	return &crashloop.Crash{Node: n.Name(), Component: string(distro.Containerd), Exits: 1, Output: output}
}

// serviceComponent stands for the one service of a distribution that has no other.
func (c *Cluster) serviceComponent() distro.Component {
	return distro.Component(c.records.Distribution)
}

// runtimeComponents are what restarts for a setting of containerd's, and for one of the kubelet's.
func (c *Cluster) runtimeComponents() (containerd, kubelet distro.Component) {
	containerd, kubelet = distro.Containerd, distro.Kubelet
	requirements := c.driver.Requirements()
	if requirements.Services != nil {
		kubelet = c.serviceComponent()
	}
	if requirements.OwnContainerd {
		containerd = c.serviceComponent()
	}
	return containerd, kubelet
}

// compareRuntimes reads the nodes' files, since the record does not have what the config's files and variables hold.
func (r *reconfigure) compareRuntimes(ctx context.Context, nodes []*observe.Node) error {
	before, after := r.records.Members(), r.next.Members()
	hasFiles := func(c *config.Cluster) bool { return containerdconfig.HasPatches(c) || len(c.TrustedCAs) > 0 }
	if !hasFiles(before) && !hasFiles(after) {
		return nil
	}
	files := make([]runtimeFiles, len(nodes))
	problems := parallel.Map(nodes, func(n *observe.Node) error {
		c := runtimeComparison{Cluster: r.Cluster, node: n, before: before, after: after}
		err := inOrder(ctx, c.readRuntime, c.compareContainerd, c.compareFiles, c.compareLinks, c.checkMounts)
		files[slices.Index(nodes, n)] = c.runtimeFiles
		return err
	})
	for i, n := range nodes {
		r.files[n] = files[i]
		if slices.ContainsFunc(files[i].changes, isUnreadTrust) {
			r.warn(fmt.Sprintf("the containerd of %s, which kindlike did not install, "+
				"reads trustedCAs only after 'systemctl restart containerd'", n.Name()))
		}
	}
	// The nodes mostly fail for one reason.
	return cmp.Or(problems...)
}

func isUnreadTrust(change distro.Change) bool {
	return change.Name == nodefiles.TrustedCAsPath && change.Component == distro.NoRestart
}

// runtimeComparison works out one node's files.
type runtimeComparison struct {
	*Cluster
	runtimeFiles
	node          *observe.Node
	before, after *config.Cluster
	runtime       provider.Runtime
}

func (c *runtimeComparison) readRuntime(ctx context.Context) (err error) {
	c.runtime, err = c.node.Updater.Runtime(ctx)
	return err
}

func (c *runtimeComparison) errShared(field string) error {
	return fmt.Errorf("%s: cannot be applied to the containerd of %s, which kindlike did not install; "+
		"make the change there", c.after.Locate(field), c.node.Name())
}

// compareContainerd goes by the two configs, so that an edit by hand stays until the config's own settings change.
func (c *runtimeComparison) compareContainerd(context.Context) error {
	if c.runtime.BaseConfig == nil {
		if len(c.after.ContainerdConfigPatches)+len(c.after.ContainerdConfigPatchesJSON6902) > 0 {
			return c.errShared("containerdConfigPatches")
		}
		return nil
	}
	old, _, err := c.containerdSettings(c.before)
	if err != nil {
		return err
	}
	desired, text, err := c.containerdSettings(c.after)
	if changes := distro.Changes(old, desired); err == nil && len(changes) > 0 {
		c.changes = append(c.changes, changes...)
		c.written = append(c.written, distro.Private(containerdconfig.Path, text))
	}
	return err
}

func (c *runtimeComparison) containerdSettings(cluster *config.Cluster) (distro.Settings, []byte, error) {
	text, _, err := containerdconfig.Patch(c.runtime.BaseConfig, cluster)
	if err != nil {
		return nil, nil, err
	}
	document, err := patch.ParseTOML(string(text))
	settings := distro.Settings{}
	containerd, _ := c.runtimeComponents()
	settings.Add("containerd: ", document, func(name string) distro.Component {
		// The node's images and pods would be left behind.
		if distro.Under(name, "root", "state", "grpc.address") || strings.HasSuffix(name, ".snapshotter") ||
			strings.HasSuffix(name, ".runc.options.SystemdCgroup") {
			return distro.Fixed
		}
		return containerd
	})
	return settings, text, err
}

func (c *runtimeComparison) compareFiles(ctx context.Context) error {
	dir := c.runtime.RegistryDir
	if dir == "" && len(c.after.Registries) > 0 {
		return c.errShared("registries")
	}
	files, err := nodefiles.Registries(c.after, dir)
	if err != nil {
		return err
	}
	ours := nodefiles.RegistryPaths(c.before, dir)
	if c.runtime.Environment != nil {
		files = append(files, c.runtime.Environment(c.after)...)
	}
	for _, file := range filter(files, func(file tarstream.File) bool { return file.Link == "" }) {
		if err := c.compareFile(ctx, file, slices.Contains(ours, file.Path)); err != nil {
			return err
		}
		ours = filter(ours, func(path string) bool { return path != file.Path })
	}
	for _, path := range ours {
		c.removed = append(c.removed, path)
		c.changes = append(c.changes, distro.Change{Name: path, From: "a file", Component: c.readerOf(path)})
	}
	return nil
}

func (c *runtimeComparison) compareFile(ctx context.Context, file tarstream.File, isOurs bool) error {
	change := distro.Change{Name: file.Path, From: "its old content", To: "new content", Component: c.readerOf(file.Path)}
	switch has, err := c.node.ReadFile(ctx, file.Path); {
	case errors.Is(err, fs.ErrNotExist):
		change.From, change.To = "", "a new file"
	case err != nil || bytes.Equal(has, file.Data):
		return err
	case !isOurs && !c.capabilities.ProvisionsMachines:
		return fmt.Errorf("%s has settings of its own in %s; remove them, or the entry in registries",
			c.node.Name(), file.Path)
	}
	c.written, c.changes = append(c.written, file), append(c.changes, change)
	return nil
}

// linkScript prints nothing only if a path is free.
var linkScript = node.ShellScript{Name: "link-read", Source: `readlink -- "$1" || [ ! -e "$1" ] || echo "$1"`}

// compareLinks leaves alone what a host has of its own under the hash of a CA.
func (c *runtimeComparison) compareLinks(ctx context.Context) error {
	desired := nodefiles.TrustLinks(c.after)
	either := nodefiles.TrustLinks(c.before)
	maps.Copy(either, desired)
	for _, path := range slices.Sorted(maps.Keys(either)) {
		target, err := linkScript.Run(ctx, c.node, path)
		switch target = strings.TrimSpace(target); {
		case err != nil:
			return err
		case desired[path] != "" && target == "":
			c.written = append(c.written, tarstream.File{Path: path, Link: desired[path]})
		case desired[path] == "" && target == either[path]:
			c.removed = append(c.removed, path)
		}
	}
	return nil
}

// readerOf returns what must restart for a file. containerd reads a registry's settings at each pull.
func (c *runtimeComparison) readerOf(path string) distro.Component {
	switch containerd, kubelet := c.runtimeComponents(); {
	case path == nodefiles.CredentialsPath:
		return kubelet
	case strings.HasPrefix(path, c.runtime.RegistryDir+"/") || c.runtime.BaseConfig == nil:
		return distro.NoRestart
	default:
		return containerd
	}
}

func (c *runtimeComparison) checkMounts(context.Context) error {
	index := slices.Index(c.after.NodeNames(), c.node.Name())
	return nodefiles.CheckMountsOver(c.after, index, c.written)
}
