//go:build linux

package main

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
)

// run runs one of the node's programs and returns its output.
func run(stdin string, name string, args ...string) ([]byte, error) {
	command := exec.Command(name, args...)
	command.Stdin = strings.NewReader(stdin)
	var stderr bytes.Buffer
	command.Stderr = &stderr
	output, err := command.Output()
	if err != nil {
		return nil, fmt.Errorf("%s %s: %w: %s", name, strings.Join(args, " "), err, bytes.TrimSpace(stderr.Bytes()))
	}
	return output, nil
}

func ipBatch(commands []string) error {
	_, err := run(strings.Join(commands, "\n")+"\n", "ip", "-batch", "-")
	return err
}

// replaceFile writes a file so that no reader sees half of it. It leaves an equal file alone.
func replaceFile(path string, data []byte) error { return replaceFileWithMode(path, data, 0o644) }

func replaceFileWithMode(path string, data []byte, mode os.FileMode) error {
	if old, err := os.ReadFile(path); err == nil && bytes.Equal(old, data) {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	if err := os.WriteFile(path+".new", data, mode); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

// readOrEmpty reads a file whose absence is an answer too.
func readOrEmpty(path string) string {
	data, _ := os.ReadFile(path)
	return strings.TrimSpace(string(data))
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// inUserNamespace reports whether the engine is rootless or remaps its users.
func inUserNamespace() bool {
	return strings.Join(strings.Fields(readOrEmpty("/proc/self/uid_map")), " ") != "0 0 4294967295"
}

func awaitStopSignal() {
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGINT, syscall.SIGTERM)
	<-stop
}
