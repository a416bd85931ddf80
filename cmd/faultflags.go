package cmd

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
)

func needsFlag(name, example string) func(*cobra.Command, []string) error {
	return func(c *cobra.Command, _ []string) error {
		if !c.Flags().Changed(name) {
			return fmt.Errorf("--%s is missing; add it, as in '--%[1]s %s'", name, example)
		}
		return nil
	}
}

// otherSideFlag is --from. It takes the arguments after it too, which would otherwise land on the wrong side.
type otherSideFlag struct {
	command *cobra.Command
	nodes   []string
	// before is how many arguments came before the flag.
	before int
}

func (*otherSideFlag) Type() string { return "NODE..." }

func (f *otherSideFlag) String() string { return strings.Join(f.nodes, ",") }

func (f *otherSideFlag) Set(text string) error {
	if f.nodes == nil {
		f.before = f.command.Flags().NArg()
	}
	f.nodes = append(f.nodes, strings.Split(text, ",")...)
	return nil
}

func (f *otherSideFlag) split(args []string) (near, far []string) {
	if f.nodes == nil {
		return args, nil
	}
	return args[:f.before], slices.Concat(f.nodes, args[f.before:])
}

// percentFlag takes a percent sign too.
type percentFlag float64

func (*percentFlag) Type() string { return "N" }

func (f *percentFlag) String() string { return fmt.Sprint(float64(*f)) }

func (f *percentFlag) Set(text string) error {
	percent, err := strconv.ParseFloat(strings.TrimSuffix(text, "%"), 64)
	if err != nil {
		return errors.New("give a number, such as 10 or 0.5")
	}
	*f = percentFlag(percent)
	return nil
}

// bandwidthFlag is in bits a second. It refuses "mbps", which means bytes to tc and bits to most people.
type bandwidthFlag int64

var bandwidthSyntax = regexp.MustCompile(`^(\d{1,7}(?:\.\d+)?)([kmg])bit$`)

func (*bandwidthFlag) Type() string { return "RATE" }

func (f *bandwidthFlag) String() string { return fmt.Sprint(int64(*f)) }

func (f *bandwidthFlag) Set(text string) error {
	parts := bandwidthSyntax.FindStringSubmatch(strings.ToLower(text))
	if parts == nil {
		return errors.New("give a number and kbit, mbit or gbit, such as 10mbit")
	}
	number, err := strconv.ParseFloat(parts[1], 64)
	*f = bandwidthFlag(math.Round(number * map[string]float64{"k": 1e3, "m": 1e6, "g": 1e9}[parts[2]]))
	return err
}
