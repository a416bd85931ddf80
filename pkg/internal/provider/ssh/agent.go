package ssh

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"path"

	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/pkg/internal/artifact/agent"
	"github.com/kindlike/kindlike/pkg/internal/artifact/cache"
	"github.com/kindlike/kindlike/pkg/internal/artifact/nodeimage"
	"github.com/kindlike/kindlike/pkg/internal/input/checksum"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/cri"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
)

// agentRevision rises when hosts that have an earlier agent must get this one.
const agentRevision = 1

func (m *member) agentIsOutdated() bool {
	return m.claim != nil && m.claim.AgentRevision < agentRevision
}

// agentFor returns the binary for an architecture. It compiles each at most once.
func (c *cluster) agentFor(ctx context.Context, arch string) (binary []byte, err error) {
	c.agentsMu.Lock()
	defer c.agentsMu.Unlock()
	if c.agents[arch] == nil {
		c.agents[arch], err = agent.Binary(ctx, arch, c.Report)
	}
	return c.agents[arch], err
}

// agentImage is what the network pod runs.
func (c *cluster) agentImage(ctx context.Context, arch string) (image node.Upload, err error) {
	binary, err := c.agentFor(ctx, arch)
	if err != nil {
		return image, err
	}
	c.agentsMu.Lock()
	defer c.agentsMu.Unlock()
	store, err := cache.Default(c.Report)
	if err != nil {
		return image, err
	}
	image.To = path.Join(imagesDir, "agent.tar")
	entry := fmt.Sprintf("parts/agent-image-%s-%x.tar", arch, sha256.Sum256(binary))
	image.From, err = store.Resume(ctx, entry, nodeimage.AgentImage(binary, arch).Write)
	if err != nil {
		return image, err
	}
	image.Sum, err = checksum.OfFile(image.From)
	return image, err
}

// ensureAgent is for a reset. The run that claimed the host may have been cut off before the agent was there.
func (m *member) ensureAgent(ctx context.Context) error {
	output, err := node.Script(ctx, m, `if [ ! -x "$1" ]; then echo missing; fi`, node.AgentPath)
	if err != nil || (output == "" && !m.agentIsOutdated()) {
		return err
	}
	return m.PutAgent(ctx)
}

// PutAgent goes by way of our own directory, so that an upload that is cut off leaves nothing elsewhere.
func (m *member) PutAgent(ctx context.Context) error {
	binary, err := m.cluster.agentFor(ctx, m.arch)
	if err != nil {
		return err
	}
	const staged = protocol.ConfigDir + "/agent.new"
	if err := node.WriteFiles(ctx, m, tarstream.File{Path: staged, Mode: 0o755, Data: binary}); err != nil {
		return err
	}
	_, err = node.Script(ctx, m, `mv -f "$1" "$2"`, staged, node.AgentPath)
	return err
}

// updateScript takes the image's file, its name, and the agent. The image gets the earlier ones' names, so the
// DaemonSet need not change, and a host that is down meanwhile still has its image. The kubelet replaces the container.
const updateScript = `export CONTAINERD_NAMESPACE=k8s.io
` + cri.ImportCommand + ` --no-unpack "$1"
for name in $(ctr images list --quiet | grep -F -e "${2%:*}:"); do
  [ "$name" = "$2" ] || ctr images tag --force "$2" "$name"
done
"$3" install-units
crictl ps --all --quiet --name '^kindnet-cni$' --label io.kubernetes.pod.namespace=kube-system |
  xargs -r crictl rm --force`

// updateAgent can be run again if it is cut off, since the claim changes last.
func (m *member) updateAgent(ctx context.Context) error {
	if !m.agentIsOutdated() {
		return nil
	}
	image, err := m.cluster.agentImage(ctx, m.arch)
	if err != nil {
		return err
	}
	if err := m.PutAgent(ctx); err != nil {
		return err
	}
	if err := node.UploadAll(ctx, m, []node.Upload{image}, &progress.Meter{}); err != nil {
		return err
	}
	name := nodeimage.AgentImage(nil, m.arch).Name
	if _, err := node.Script(ctx, m, updateScript, image.To, name, node.AgentPath); err != nil {
		return err
	}
	return m.writeClaim(ctx, *m.claim)
}

func (m *member) writeClaim(ctx context.Context, own claim) error {
	own.FormatVersion, own.AgentRevision = claimFormat, agentRevision
	data, err := json.Marshal(own)
	if err != nil {
		return err
	}
	// Unlike standard input, an argument cannot arrive in part.
	// The file's time stays that of the install, where logs begin.
	const script = `umask 022; mkdir -p "$1"; printf '%s\n' "$3" >"$2.new"
if [ -e "$2" ]; then touch -r "$2" "$2.new"; fi; mv "$2.new" "$2"`
	if _, err := node.Script(ctx, m, script, protocol.ConfigDir, protocol.ClaimFile, string(data)); err != nil {
		return err
	}
	m.claim, m.role = &own, own.Role
	return nil
}
