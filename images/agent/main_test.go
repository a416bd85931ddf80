//go:build linux

package main

import (
	"log"
	"os"
	"testing"
)

const roleVariable = "KINDLIKE_TEST_ROLE"

// TestMain stands in for main where a test needs a process: for main's goroutine, or for all threads to be in one namespace.
func TestMain(m *testing.M) {
	var err error
	switch os.Getenv(roleVariable) {
	case "entrypoint":
		err = prepareAndBecome([]string{"/bin/sh", "-c", "echo booted"}, []bootStep{{"waiting", waitAndLoseTheThread}})
	case "network-pod":
		err = runNetworkPod()
	case "check-ports":
		err = checkPorts(os.Args[1:])
	case "boot-network":
		err = bootNetwork()
	case "spare-sysfs":
		err = mountSpareSysfs(spareSysfs)
	default:
		m.Run()
	}
	if err != nil {
		log.Fatal(err)
	}
}
