//go:build linux

// Package system runs a node's commands, and reads and writes its files.
package system

import (
	"bytes"
	"fmt"
	"os/exec"
	"strings"
)

// HasCommand reports whether a binary is on the PATH.
func HasCommand(name string) bool {
	_, err := exec.LookPath(name)
	return err == nil
}

// Run runs one of the node's commands and returns its output.
func Run(name string, args ...string) ([]byte, error) { return RunWithInput("", name, args...) }

// RunWithInput is [Run] with a standard input.
func RunWithInput(stdin string, name string, args ...string) ([]byte, error) {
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

// IPBatch runs commands in one ip process.
func IPBatch(commands []string) error {
	_, err := RunWithInput(strings.Join(commands, "\n")+"\n", "ip", "-batch", "-")
	return err
}
