package kubelet

import (
	"bytes"
	"context"
	"errors"

	"github.com/kindlike/kindlike/pkg/internal/artifact/embedded"
	"github.com/kindlike/kindlike/pkg/internal/node"
)

// Configs for kind often put etcd's dataDir on a tmpfs, for speed. A unit saves it whenever the
// node shuts down, whoever asks for that, and puts it back before the kubelet starts.
const etcdUnit = "kindlike-etcd-tmpfs.service"

// ErrEtcdData means that a node's etcd was on a tmpfs, and could not be put back.
var ErrEtcdData = errors.New("etcd's data could not be restored")

var (
	keepEtcdScript = node.ShellScript{Name: "etcd-keep", Source: `
dir=$(sed -n 's/^ *- --data-dir=//p' /etc/kubernetes/manifests/etcd.yaml 2>/dev/null | head -n 1)
[ -d "$dir/member" ] && [ "$(stat --file-system --format=%T -- "$dir")" = tmpfs ] || exit 0
echo tmpfs
systemctl is-active --quiet ` + etcdUnit + ` && exit 0
cat >/etc/kindlike/etcd-tmpfs.sh
chmod 755 /etc/kindlike/etcd-tmpfs.sh
cat >/etc/systemd/system/` + etcdUnit + ` <<EOF
[Unit]
Description=Keep etcd's data while the node is off
After=containerd.service
Before=kubelet.service
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/etc/kindlike/etcd-tmpfs.sh restore
ExecStop=/etc/kindlike/etcd-tmpfs.sh save
[Install]
RequiredBy=kubelet.service
EOF
systemctl enable --quiet --now ` + etcdUnit}

	saveEtcdScript = node.ShellScript{Name: "etcd-save", Source: `systemctl stop ` + etcdUnit + `
[ -d /var/lib/kindlike/etcd ] || { journalctl --boot --unit ` + etcdUnit + ` --output=cat --lines=5 >&2; exit 1; }`}
)

// KeepEtcd reports whether a control plane's etcd is a static pod on a tmpfs, and if so, has every shutdown save it.
func KeepEtcd(ctx context.Context, n node.Node) (onTmpfs bool, err error) {
	var output bytes.Buffer
	err = keepEtcdScript.Pipe(ctx, n, bytes.NewReader(embedded.Read("distro/etcd-tmpfs.sh")), &output)
	return output.Len() > 0, err
}

// KeepsEtcd reports whether KeepEtcd has ever found a tmpfs. The node need not run commands.
func KeepsEtcd(ctx context.Context, n node.Node) bool {
	_, err := n.ReadFile(ctx, "/etc/systemd/system/"+etcdUnit)
	return err == nil
}

// SaveEtcd stops the kubelet and etcd, and saves the data now, so that a failure shows while it can be fixed.
func SaveEtcd(ctx context.Context, n node.Node) error {
	_, err := saveEtcdScript.Run(ctx, n)
	return err
}
