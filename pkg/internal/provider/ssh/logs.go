package ssh

import (
	"archive/tar"
	"cmp"
	"context"
	"fmt"
	"io"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/pkg/internal/node"
)

// hostLogs reads the cluster's part of a host's logs, and of that the newest.
type hostLogs struct {
	node.Node
	// since is a file that is as old as the cluster's use of the host.
	since string
	// The limits are in bytes.
	journalLimit, podsLimit int64
}

func (h *remote) logs() hostLogs {
	return hostLogs{Node: h, since: protocol.ClaimFile, journalLimit: 16 << 20, podsLimit: 128 << 20}
}

// WriteConsole writes the kernel's errors of this boot, such as its killing of a pod.
// Its warnings would have the packets that the host's firewall logs.
func (h *remote) WriteConsole(ctx context.Context, w io.Writer) error {
	return h.logs().writeJournal(ctx, w, "--dmesg", "--boot", "--priority=err")
}

// WriteJournal writes the journal of some units, or with none, of all that are the cluster's.
func (m *member) WriteJournal(ctx context.Context, w io.Writer, units ...string) error {
	return m.logs().writeJournal(ctx, w, m.unitMatches(units)...)
}

func (m *member) unitMatches(units []string) (matches []string) {
	if len(units) == 0 {
		service := cmp.Or(m.claim, &claim{}).Service
		units = []string{cmp.Or(service, kubeletUnit), "containerd.service", "kindlike-*"}
	}
	for _, unit := range units {
		matches = append(matches, "--unit="+unit)
	}
	return matches
}

// ReadTree returns a tar archive of the pods' logs in dir. The rest is the host's own business.
func (h *remote) ReadTree(ctx context.Context, dir string) (io.ReadCloser, error) {
	return h.logs().readPods(ctx, dir)
}

// journalScript drops the line that the limit cuts, in which a secret would no longer be recognised.
// Where nothing is cut, that is the empty line of echo.
const journalScript = `since=$(stat --format=%Y -- "$1"); limit=$2; shift 2
{ echo; journalctl --no-pager --since="@$since" "$@"; } | tail --bytes="$limit" | tail --lines=+2`

func (l hostLogs) writeJournal(ctx context.Context, w io.Writer, matches ...string) error {
	args := []string{"bash", "-eo", "pipefail", "-c", journalScript, "bash", l.since, fmt.Sprint(l.journalLimit)}
	return l.Run(ctx, node.Command{Args: append(args, matches...), Stdout: w, Stderr: w})
}

// listPodsScript passes over compressed logs, whose size is not known.
const listPodsScript = `cd "$1"
for dir in "$2/pods" "$2/containers"; do
  [ ! -d "$dir" ] || find "$dir/" -ignore_readdir_race ! -type d ! -name '*.gz' -newer "$3" -printf '%T@ %s %p\0'
done`

func (l hostLogs) readPods(ctx context.Context, dir string) (io.ReadCloser, error) {
	parent, base := path.Dir(dir), path.Base(dir)
	listing, err := node.Script(ctx, l, listPodsScript, parent, base, l.since)
	if err != nil {
		return nil, err
	}
	taken, left := newestWithin(listing, l.podsLimit)
	archive, w := io.Pipe()
	go func() {
		err := noteLeftOut(w, base, left)
		if err == nil {
			args := []string{"tar", "--create", "--ignore-failed-read", "--file=-", "-C", parent, "--null", "--files-from=-"}
			err = l.Run(ctx, node.Command{Args: args, Stdin: strings.NewReader(strings.Join(taken, "\x00")), Stdout: w})
		}
		w.CloseWithError(err)
	}()
	return archive, nil
}

// newestWithin divides the files that listPodsScript has printed.
func newestWithin(listing string, limit int64) (taken, left []string) {
	type file struct {
		modified float64
		size     int64
		name     string
	}
	var files []file
	for entry := range strings.SplitSeq(listing, "\x00") {
		if fields := strings.SplitN(entry, " ", 3); len(fields) == 3 {
			// find has printed numbers.
			modified, _ := strconv.ParseFloat(fields[0], 64)
			size, _ := strconv.ParseInt(fields[1], 10, 64)
			files = append(files, file{modified, size, fields[2]})
		}
	}
	slices.SortFunc(files, func(a, b file) int { return cmp.Compare(b.modified, a.modified) })
	for _, f := range files {
		if f.size > limit {
			left = append(left, f.name)
			continue
		}
		limit -= f.size
		taken = append(taken, f.name)
	}
	return taken, left
}

// noteLeftOut begins an archive, and does not end it.
func noteLeftOut(w io.Writer, dir string, names []string) error {
	if len(names) == 0 {
		return nil
	}
	text := fmt.Sprintf("These would have passed the limit for a host's pod logs:\n%s\n", strings.Join(names, "\n"))
	entries := tar.NewWriter(w)
	if err := entries.WriteHeader(&tar.Header{Name: dir + "/pods-left-out.txt", Size: int64(len(text))}); err != nil {
		return err
	}
	if _, err := io.WriteString(entries, text); err != nil {
		return err
	}
	return entries.Flush()
}
