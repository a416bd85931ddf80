//go:build linux

package boot

import (
	"os"
	"regexp"
	"strconv"
	"strings"
	"syscall"

	"github.com/kindlike/kindlike/images/agent/system"
)

const (
	containerdConfig    = "/etc/containerd/config.toml"
	snapshotterVariable = "KIND_EXPERIMENTAL_CONTAINERD_SNAPSHOTTER"
)

// adaptContainerd changes the two settings whose right value depends on the host.
func adaptContainerd() error {
	before, err := os.ReadFile(containerdConfig)
	if err != nil {
		return err
	}
	config := string(before)
	runtime, images := criTables(config)
	if !mayLowerOOMScores() {
		config = ensureTOMLValue(config, runtime, "restrict_oom_score_adj", "true")
	}
	snapshotter := chooseSnapshotter()
	if snapshotter != "" {
		config = ensureTOMLValue(config, images, "snapshotter", strconv.Quote(snapshotter))
	}
	if snapshotter != "fuse-overlayfs" && readMountTable().isUserMounted(containerdConfig) {
		// The entrypoint of kind's images would replace the file. It has more to do only for that snapshotter.
		_ = os.Unsetenv(snapshotterVariable) // It fails only for a malformed name.
	}
	if config == string(before) {
		return nil
	}
	return overrideFile(containerdConfig, []byte(config), 0o600)
}

var configVersion = regexp.MustCompile(`(?m)^\s*version\s*=\s*(\d+)`)

// criTables returns the tables for the runtime's and the images' settings, which depend on the config's version.
func criTables(config string) (runtime, images string) {
	switch version := configVersion.FindStringSubmatch(config); {
	case version == nil || version[1] == "1":
		return `plugins.cri`, `plugins.cri.containerd`
	case version[1] == "2":
		return `plugins."io.containerd.grpc.v1.cri"`, `plugins."io.containerd.grpc.v1.cri".containerd`
	}
	return `plugins."io.containerd.cri.v1.runtime"`, `plugins."io.containerd.cri.v1.images"`
}

// ensureTOMLValue sets a key wherever it is, or else adds it to the table.
func ensureTOMLValue(config, table, key, value string) string {
	const before, oldValue = `(?:[^#\n]*[ \t.{,])?`, `"[^"]*"|'[^']*'|\w+`
	assignment := regexp.MustCompile(`(?m)^(` + before + regexp.QuoteMeta(key) + `\s*=\s*)(` + oldValue + `)`)
	if assignment.MatchString(config) {
		return assignment.ReplaceAllString(config, "${1}"+strings.ReplaceAll(value, "$", "$$"))
	}
	line := key + " = " + value
	header := regexp.MustCompile(`(?m)^\s*\[\s*` + strings.ReplaceAll(regexp.QuoteMeta(table), `"`, `["']`) + `\s*\].*$`)
	if found := header.FindStringIndex(config); found != nil {
		return config[:found[1]] + "\n" + line + config[found[1]:]
	}
	return config + "\n[" + table + "]\n" + line + "\n"
}

func mayLowerOOMScores() bool {
	const capSysResource = 24
	_, rest, _ := strings.Cut(system.ReadOrEmpty("/proc/self/status"), "CapEff:\t")
	mask, _, _ := strings.Cut(rest, "\n")
	held, err := strconv.ParseUint(mask, 16, 64)
	return err == nil && held&(1<<capSysResource) != 0 && !inUserNamespace()
}

// chooseSnapshotter returns "" where the configured one will do.
func chooseSnapshotter() string {
	if chosen := os.Getenv(snapshotterVariable); chosen != "" {
		return chosen
	}
	// These cannot hold the writable layer of an overlay mount.
	const zfs, fuse, overlay = 0x2fc12fc1, 0x65735546, 0x794c7630
	var volume syscall.Statfs_t
	err := syscall.Statfs("/var/lib", &volume)
	if err == nil && (volume.Type == zfs || volume.Type == fuse || volume.Type == overlay) {
		return "native"
	}
	return ""
}
