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
	"github.com/kindlike/kindlike/pkg/internal/task/transcript"
)

var archNames = map[string]string{"x86_64": "amd64", "aarch64": "arm64"}

// facts are what images/host/facts.sh prints. A key may have several values.
type facts struct {
	values map[string][]string
	// ahead is how far the host's clock is ahead of ours.
	ahead time.Duration
}

func (h *Host) gatherFacts(ctx context.Context, dataDir string, remains ...string) (facts, error) {
	var output strings.Builder
	var complaint transcript.Tail
	began := time.Now()
	command := node.Command{Args: append([]string{"sh", "-s", dataDir}, remains...), Stdin: bytes.NewReader(embedded.Read("host/facts.sh")), Stdout: &output, Stderr: &complaint}
	if err := h.Run(ctx, command); err != nil {
		return facts{}, fmt.Errorf("cannot look at host %s: %w%s", h, err, complaint.Quote())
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

// addresses returns the node's: those that the config gives, or else those of the default route's link.
func (f facts) addresses(wanted config.Node, family config.IPFamily) (addresses node.Addresses, err error) {
	var all, onUplink []netip.Addr
	for _, line := range f.values["address"] {
		link, text, _ := strings.Cut(line, " ")
		text, _, _ = strings.Cut(text, "/")
		if address, err := netip.ParseAddr(text); err == nil {
			if all = append(all, address); f.has("uplink", link) {
				onUplink = append(onUplink, address)
			}
		}
	}
	var given []netip.Addr
	for text := range strings.SplitSeq(wanted.Address, ",") {
		if address, err := netip.ParseAddr(text); err == nil && !slices.Contains(all, address) {
			return addresses, fmt.Errorf("the address %s is on none of its links, which have %v; mend the node's address", address, all)
		} else if err == nil {
			given = append(given, address)
		}
	}
	for _, address := range slices.Backward(append(given, onUplink...)) {
		if address.Is4() && family != config.IPv6 {
			addresses.V4 = address
		} else if address.Is6() && family != config.IPv4 {
			addresses.V6 = address
		}
	}
	if (family != config.IPv6 && !addresses.V4.IsValid()) || (family != config.IPv4 && !addresses.V6.IsValid()) {
		return addresses, fmt.Errorf("no address for the IP family %s was found among %v; set the node's address, or change networking.ipFamily", family, all)
	}
	return addresses, nil
}

// Arch is "amd64" or "arm64".
func (h *Host) Arch(ctx context.Context) (string, error) {
	output, err := node.Output(ctx, h, "uname", "-m")
	return archNames[strings.TrimSpace(output)], err
}
