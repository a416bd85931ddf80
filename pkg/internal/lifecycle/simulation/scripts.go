package simulation

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"path"
	"strings"
	"time"

	"github.com/kindlike/kindlike/pkg/internal/node"
)

// script is what one of kindlike's commands does to a machine. The real ones are tested where they are written.
type script struct {
	changes bool
	run     func(w *World, m *machine, args []string) (output string)
}

func nothing(*World, *machine, []string) string { return "" }

func startKubelet(_ *World, m *machine, _ []string) string {
	m.kubelet = m.installed
	return ""
}

var scripts = map[string]script{
	"true":      {run: nothing},
	"crictl":    {run: crictl},
	"etcd-keep": {run: nothing},

	"kubelet-check": {run: func(_ *World, m *machine, _ []string) string {
		if m.kubelet {
			return ""
		}
		return "is not running its kubelet"
	}},
	"kubelet-start":   {changes: true, run: startKubelet},
	"kubelet-restart": {changes: true, run: startKubelet},
	"kubelet-steady":  {run: nothing},
	"unit-restarts":   {run: nothing},
	"kubelet-stop": {changes: true, run: func(w *World, m *machine, _ []string) string {
		w.stopKubelet(m)
		return ""
	}},

	"containers-list": {run: func(_ *World, m *machine, _ []string) string {
		type container struct{ ID string }
		var list struct{ Containers []container }
		for name := range m.containers {
			list.Containers = append(list.Containers, container{name})
		}
		data, _ := json.Marshal(list)
		return string(data)
	}},
	"containers-stop": {changes: true, run: func(_ *World, m *machine, args []string) string {
		for _, arg := range args {
			name, _, _ := strings.Cut(arg, ":")
			delete(m.containers, name)
		}
		return ""
	}},
	"containers-stop-system": {changes: true, run: func(_ *World, m *machine, _ []string) string {
		m.apiServer, m.etcd = false, false
		clear(m.containers)
		return ""
	}},

	// Each volume takes one block of 1 KiB.
	"volume-size": {run: func(_ *World, m *machine, args []string) string {
		if _, there := m.dirs[args[0]]; there {
			return "1"
		}
		return "missing"
	}},
	"volume-space": {run: func(_ *World, m *machine, _ []string) string {
		return fmt.Sprint(m.capacity-len(m.dirs), " 1024 ", m.name)
	}},
	// No two machines share a directory, so a marker is never seen.
	"volume-mark":   {run: nothing},
	"volume-exists": {run: nothing},
	"volume-remove": {changes: true, run: func(_ *World, m *machine, args []string) string {
		delete(m.dirs, args[0])
		return ""
	}},
	"volume-send": {run: func(_ *World, m *machine, args []string) string { return m.dirs[args[0]].archive() }},

	"volume-save":   {run: saveVolume},
	"volume-digest": {run: digestVolume},
	"volume-claim":  {run: nothing},
	"volume-swap":   {changes: true, run: swapVolumes},
	"volume-sweep":  {changes: true, run: sweepVolumes},
	"pods-kill": {changes: true, run: func(_ *World, m *machine, args []string) string {
		for _, id := range args {
			c := m.containers[id]
			delete(m.containers, id)
			if c.late {
				c.sandboxStopped = true
				m.containers[id] = c
			}
		}
		return ""
	}},
	"containers-remove": {changes: true, run: func(_ *World, m *machine, args []string) string {
		for _, id := range args {
			delete(m.containers, id)
		}
		return ""
	}},
	"pods-starting": {run: startingPods},
	"baseline-read": {run: func(_ *World, m *machine, args []string) string { return string(m.files[args[0]]) }},

	"certs-read":         {run: readCertificates},
	"certs-renew":        {changes: true, run: renewCertificates},
	"renewal-install":    {changes: true, run: installRenewal},
	"settings-save":      {changes: true, run: saveSettings},
	"settings-restore":   {changes: true, run: restoreSettings},
	"settings-discard":   {changes: true, run: discardSettings},
	"file-remove":        {changes: true, run: nothing},
	"etcd-wal":           {run: readWAL},
	"etcd-copy":          {changes: true, run: copyEtcd},
	"etcd-wipe":          {changes: true, run: wipeEtcd},
	"containers-restart": {changes: true, run: nothing},
	// The image loader asks for the architecture, and for the agent.
	"sh": {run: func(*World, *machine, []string) string { return "x86_64\nagent" }},
}

func (h handle) runScript(ctx context.Context, name string, command node.Command, args []string) error {
	call := Call{What: name, Changes: scripts[name].changes}
	if len(args) > 0 && strings.HasPrefix(path.Base(args[0]), "pvc-") {
		call.What += " " + path.Base(args[0])
	}
	var output string
	err := h.exec(ctx, call, func(m *machine) error {
		if scripts[name].run == nil {
			h.world.violate("%s has no script for %q", h.name, command.Args)
			return node.ExitStatus(127)
		}
		output = scripts[name].run(h.world, m, args)
		return nil
	})
	if err == nil && command.Stdout != nil {
		_, err = io.WriteString(command.Stdout, output)
	}
	return err
}

// archive has the number of writes as the directory's time.
func (d directory) archive() string {
	var data strings.Builder
	w := tar.NewWriter(&data)
	_ = w.WriteHeader(&tar.Header{Name: "./", ModTime: time.Unix(int64(d.writes), 0)}) // A builder takes every write.
	_ = w.Close()
	return data.String()
}

// receive takes two calls, so that a fault can come in the middle of a copy, and pods can write during one.
func (h handle) receive(ctx context.Context, archive io.Reader, dir string) error {
	sent, _ := io.ReadAll(archive)
	err := h.exec(ctx, Call{What: "begin to receive " + path.Base(dir), Changes: true}, func(m *machine) error {
		m.dirs[dir] = directory{partial: true}
		return nil
	})
	if err != nil {
		return err
	}
	return h.exec(ctx, Call{What: "receive " + path.Base(dir), Changes: true}, func(m *machine) error {
		header, err := tar.NewReader(bytes.NewReader(sent)).Next()
		if err != nil || len(m.dirs) > m.capacity {
			return node.ExitStatus(1)
		}
		m.dirs[dir] = directory{writes: int(header.ModTime.Unix())}
		return nil
	})
}
