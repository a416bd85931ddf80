package singlebinary

import (
	"bytes"
	"context"
	"errors"
	"net/netip"
	"path"
	"slices"
	"strings"
	"text/template"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kindlike/kindlike/pkg/internal/artifact/embedded"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
)

// CommandLine keeps each argument whole, and free of systemd's specifiers and variables.
func CommandLine(args []string) string {
	escape := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "%", "%%", "$", "$$", "\n", `\n`)
	var quoted []string
	for _, arg := range args {
		quoted = append(quoted, `"`+escape.Replace(arg)+`"`)
	}
	return strings.Join(quoted, " ")
}

const refuseRemoved = `if [ -e "$0" ]; then ` +
	`echo "Error: this server was removed from etcd; delete the node"; exit 1; fi`

func (in *installer) unit(args []string) ([]byte, error) {
	parsed, err := template.New("unit").Parse(string(embedded.Read("distro/supervisor.service")))
	if err != nil {
		return nil, err
	}
	var precondition []string
	if in.Layout.Tombstone != "" {
		precondition = []string{"sh", "-c", refuseRemoved, in.Layout.Tombstone}
	}
	command := append([]string{in.Layout.BinaryPath()}, args...)
	var text bytes.Buffer
	err = parsed.Execute(&text, struct {
		Layout
		NodeImages            bool
		Command, Precondition string
	}{in.Layout, in.NodeImages, CommandLine(command), CommandLine(precondition)})
	return text.Bytes(), err
}

func (in *installer) writeUnit(ctx context.Context, member distro.Member, args []string) error {
	unit, err := in.unit(args)
	if err != nil {
		return err
	}
	file := tarstream.File{Path: path.Join(UnitDir, in.Layout.Services[member.Desired.Role]), Mode: 0o644, Data: unit}
	return node.WriteFiles(ctx, member, file)
}

// runService waits for the API or the Node. That the unit is active says nothing, and may never come.
func (in *installer) runService(ctx context.Context, member, via distro.Member, args []string) error {
	if err := in.writeUnit(ctx, member, args); err != nil {
		return err
	}
	service := in.Layout.Services[member.Desired.Role]
	if err := node.Exec(ctx, member, "systemctl", "enable", "--now", "--no-block", service); err != nil {
		return err
	}
	return in.whileRunning(ctx, member, func(ctx context.Context) error {
		if member.ControlPlane() {
			return member.API.AwaitReady(ctx)
		}
		return in.awaitNode(ctx, member, via)
	})
}

// whileRunning ends a wait early if the service keeps exiting.
func (in *installer) whileRunning(ctx context.Context, member distro.Member, await func(context.Context) error) error {
	return in.watchService(member, member.Desired.Role, true).Guard(ctx, await)
}

func (in *installer) awaitNode(ctx context.Context, member, via distro.Member) error {
	return kube.Await(ctx, via.API.Nodes(), kube.Named(member.Name()), func(found []*corev1.Node) error {
		if len(found) == 0 {
			return errors.New("the node has not registered")
		}
		uninitialized := func(taint corev1.Taint) bool { return taint.Key == distro.UninitializedTaint }
		if in.facts.InitialisesNodes && slices.ContainsFunc(found[0].Spec.Taints, uninitialized) {
			return errors.New("the cloud controller has not initialised the node")
		}
		return nil
	})
}

// AwaitPorts returns when a member can connect to each of a control plane's ports.
func AwaitPorts(ctx context.Context, from node.Node, address netip.Addr, timeout time.Duration, ports ...int) error {
	unreachable := errors.New("the node cannot reach the control plane; check the firewall between the nodes")
	ctx, cancel := context.WithTimeoutCause(ctx, max(timeout/10, 30*time.Second), unreachable)
	defer cancel()
	return kube.Retry(ctx, func() error {
		for _, port := range ports {
			conn, err := from.Dial(ctx, "tcp", netip.AddrPortFrom(address, uint16(port)).String())
			if err != nil {
				return err
			}
			_ = conn.Close()
		}
		return nil
	})
}
