// Kindlike makes Kubernetes test clusters in containers, or on hosts over SSH.
package main

import (
	"os"

	"github.com/kindlike/kindlike/cmd"
)

func main() { os.Exit(cmd.Main()) }
