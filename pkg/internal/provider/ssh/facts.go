package ssh

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/embedded"
	"github.com/kindlike/kindlike/pkg/internal/node"
)

var archNames = map[string]string{"x86_64": "amd64", "aarch64": "arm64"}

// facts are what images/host/facts.sh prints. A key may have several values.
type facts struct {
	values map[string][]string
	// ahead is how far the host's clock is ahead of ours.
	ahead time.Duration
}

func (h *remote) gatherFacts(ctx context.Context, dataDir string, markers ...string) (facts, error) {
	var output strings.Builder
	began := time.Now()
	args := append([]string{"sh", "-s", dataDir}, markers...)
	script := bytes.NewReader(embedded.Read("host/facts.sh"))
	if err := h.runQuoting(ctx, node.Command{Args: args, Stdin: script, Stdout: &output}); err != nil {
		return facts{}, fmt.Errorf("cannot gather the facts of host %s: %w", h, err)
	}
	f := parseFacts(output.String())
	f.ahead = time.Unix(f.number("time"), 0).Sub(began)
	return f, nil
}

func parseFacts(text string) facts {
	f := facts{values: map[string][]string{}}
	for line := range strings.Lines(text) {
		key, value, _ := strings.Cut(strings.TrimRight(line, "\n"), " ")
		f.values[key] = append(f.values[key], value)
	}
	return f
}

func (f facts) one(key string) string { return cmp.Or(f.values[key]...) }

func (f facts) has(key, value string) bool { return slices.Contains(f.values[key], value) }

// hasForeign reports whether the host has a binary that is not ours. A run that was cut off may have left ours.
func (f facts) hasForeign(name string) bool {
	return f.has("binary", name) && !f.has("own-binary", name)
}

// missing returns the values that a key does not have.
func (f facts) missing(key string, values ...string) []string {
	return slices.DeleteFunc(values, func(value string) bool { return f.has(key, value) })
}

func (f facts) number(key string) int64 {
	number, _ := strconv.ParseInt(f.one(key), 10, 64) // Zero is too little of anything.
	return number
}

func (f facts) arch() string { return archNames[f.one("arch")] }

func (f facts) listens(protocol string, port int) bool {
	return f.has(protocol+"-port", fmt.Sprintf("%04X", port))
}

func (f facts) mayLowerOOMScores() bool {
	const capSysResource = 24
	held, _ := strconv.ParseUint(f.one("capabilities"), 16, 64) // Restricting is the safe guess.
	return held&(1<<capSysResource) != 0
}

// linkAddresses yields each of the host's addresses, with the name of its link.
func (f facts) linkAddresses(yield func(link string, address netip.Prefix) bool) {
	for _, line := range f.values["address"] {
		link, text, _ := strings.Cut(line, " ")
		if address := parseNetwork(text); address.IsValid() && !yield(link, address) {
			return
		}
	}
}

// addresses returns the node's: those that the config gives, or else those of the default route's link.
func (f facts) addresses(desired config.Node, family config.IPFamily) (addresses node.Addresses, err error) {
	var all, given, onUplink []netip.Addr
	for link, address := range f.linkAddresses {
		all = append(all, address.Addr())
		if f.has("uplink", link) {
			onUplink = append(onUplink, address.Addr())
		}
	}
	for text := range strings.SplitSeq(desired.Address, ",") {
		address, _ := netip.ParseAddr(text) // The config has been validated, so only "" fails.
		if address.IsValid() && !slices.Contains(all, address) {
			return addresses, fmt.Errorf("the address %s is on none of its links, which have %v; "+
				"correct the node's address", address, all)
		}
		given = append(given, address)
	}
	for _, address := range append(given, onUplink...) {
		switch {
		case address.Is4() && family != config.IPv6:
			addresses.V4 = cmp.Or(addresses.V4, address)
		case address.Is6() && family != config.IPv4:
			addresses.V6 = cmp.Or(addresses.V6, address)
		}
	}
	if addresses.V4.IsValid() != (family != config.IPv6) || addresses.V6.IsValid() != (family != config.IPv4) {
		return addresses, fmt.Errorf("no address for the IP family %s was found among %v; "+
			"set the node's address, or change networking.ipFamily", family, all)
	}
	return addresses, nil
}
