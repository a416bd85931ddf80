//go:build linux

package certs

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/kindlike/kindlike/images/agent/host"
	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/images/agent/system"
)

const (
	timerUnit   = "kindlike-renew-certs.timer"
	timerFile   = "/etc/systemd/system/" + timerUnit
	timerLink   = "/etc/systemd/system/multi-user.target.wants/" + timerUnit
	serviceFile = "/etc/systemd/system/kindlike-renew-certs.service"
)

const timerText = `[Unit]
Description=Check the node's certificates every hour, installed by kindlike

[Timer]
OnCalendar=*:%02d
`

const serviceText = `[Unit]
Description=Renew the node's certificates if they are near their end, installed by kindlike

[Service]
Type=oneshot
Environment=PATH=/opt/kindlike/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
ExecStart=%s renew-certs
`

// InstallTimer reads a [protocol.Renewal] from standard input, and has systemd check the certificates from now on.
func InstallTimer([]string) error {
	var r protocol.Renewal
	if err := json.NewDecoder(os.Stdin).Decode(&r); err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	// ReplaceFile writes a file under another name first.
	paths := []string{timerFile, timerFile + ".new", timerLink, serviceFile, serviceFile + ".new"}
	if err := host.ClaimMore(paths, timerUnit); err != nil {
		return err
	}
	err = errors.Join(
		system.WriteJSON(protocol.RenewalFile, r),
		system.ReplaceFile(serviceFile, fmt.Appendf(nil, serviceText, self)),
		system.ReplaceFile(timerFile, fmt.Appendf(nil, timerText, r.Minute)),
		os.MkdirAll(filepath.Dir(timerLink), 0o755))
	// "systemctl enable" would reload all units, which costs a create more than the rest of this.
	if err == nil && system.Missing(timerLink) {
		err = os.Symlink(timerFile, timerLink)
	}
	if err == nil {
		_, err = system.Run("systemctl", "start", "--no-block", timerUnit)
	}
	return err
}
