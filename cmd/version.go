package cmd

import (
	"fmt"
	"runtime"

	"github.com/spf13/cobra"
)

// version is what a release replaces with the linker.
var version = "0.1.0"

// kindVersion is the release of kind whose commands and config we match.
const kindVersion = "0.33.0"

// identity is kind's when we are called by its name, because tools choose their behaviour by kind's version.
func (a *app) identity() (name, number string) {
	if a.asKind {
		return "kind", kindVersion
	}
	return "kindlike", version
}

func (a *app) versionLine() string {
	name, number := a.identity()
	return fmt.Sprintf("%s v%s %s %s/%s", name, number, runtime.Version(), runtime.GOOS, runtime.GOARCH)
}

func (a *app) version() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print kindlike's version",
		Example: `
			# Print only the version number
			kindlike version -q`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			line := a.versionLine()
			if a.quiet {
				_, line = a.identity()
			}
			return a.println(line)
		},
	}
}
