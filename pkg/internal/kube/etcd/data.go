package etcd

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"io"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/kindlike/kindlike/pkg/internal/node"
)

// This file works on the data directory of a member, and needs no running etcd.

// Position is how far a member's log is known to be committed. A member that starts alone drops the rest.
type Position struct{ Term, Commit uint64 }

// walScript prints the last file of the write-ahead log, which begins with the state that the one before it ended in.
var walScript = node.ShellScript{Name: "etcd-wal", Source: `[ -s "$1/member/snap/db" ] || exit 0
last=
for file in "$1"/member/wal/*.wal; do if [ -f "$file" ]; then last=$file; fi; done
[ -z "$last" ] || exec cat -- "$last"`}

// ReadPosition returns the zero position for a member that has no usable data.
// A member with no quorum may not serve clients, so it cannot be asked.
func ReadPosition(ctx context.Context, n node.Node, dir string) (Position, error) {
	reader, writer := io.Pipe()
	go func() { writer.CloseWithError(walScript.Pipe(ctx, n, nil, writer, dir)) }()
	position := lastPosition(bufio.NewReader(reader))
	_, err := io.Copy(io.Discard, reader)
	return position, err
}

const (
	// A record's type is its field 1, and its data is field 3. In a record of this type, those of a Position are too.
	stateRecord = 3
	// maxRecord is well above the largest request that etcd can be set to take.
	maxRecord = 64 << 20
)

// lastPosition stops at the zeros that fill the file, or at a record that is torn.
func lastPosition(wal io.Reader) (last Position) {
	var record bytes.Buffer
	for {
		// The top byte has the length of the record's padding.
		var frame uint64
		err := binary.Read(wal, binary.LittleEndian, &frame)
		size, padding := int64(frame&(1<<56-1)), int64(frame>>56&7)
		if err != nil || size == 0 || size > maxRecord {
			return last
		}
		record.Reset()
		if _, err := io.CopyN(&record, wal, size+padding); err != nil {
			return last
		}
		if numbers, data := fieldsOf(record.Bytes()[:size]); numbers[1] == stateRecord {
			state, _ := fieldsOf(data)
			// The zeros may begin within a record, which then reads as less than it was.
			if state[3] >= last.Commit {
				last = Position{Term: state[1], Commit: state[3]}
			}
		}
	}
}

// fieldsOf returns a protocol buffer's numbers by their fields, and its last field of bytes.
func fieldsOf(message []byte) (numbers map[protowire.Number]uint64, data []byte) {
	numbers = map[protowire.Number]uint64{}
	for {
		field, kind, length := protowire.ConsumeField(message)
		if length < 0 {
			return numbers, data
		}
		value := message[protowire.SizeTag(field):length]
		switch kind {
		case protowire.VarintType:
			numbers[field], _ = protowire.ConsumeVarint(value)
		case protowire.BytesType:
			data, _ = protowire.ConsumeBytes(value)
		}
		message = message[length:]
	}
}

var (
	copyScript = node.ShellScript{Name: "etcd-copy", Source: `[ -d "$1" ] && [ ! -d "$2" ] || exit 0
mkdir -p -- "${2%/*}"
rm -rf -- "$2.new"
cp -a -- "$1/." "$2.new" || { rm -rf -- "$2.new"; exit 1; }
sync --file-system "$2.new"
mv -- "$2.new" "$2"`}

	// The directory may be a mount. With none named "member", a tmpfs would count as having lost its data.
	wipeScript = node.ShellScript{Name: "etcd-wipe", Source: `mkdir -p -- "$1"
find "$1/" -mindepth 1 -maxdepth 1 ! -name lost+found -exec rm -rf -- {} +
mkdir -m 700 -- "$1/member"
chown --reference="$1" -- "$1/member"`}
)

// CopyData copies the data of a member that is stopped. A copy that exists stays, since it is the older one.
func CopyData(ctx context.Context, n node.Node, dir, to string) error {
	_, err := copyScript.Run(ctx, n, dir, to)
	return err
}

// WipeData removes the data of a member that is stopped.
func WipeData(ctx context.Context, n node.Node, dir string) error {
	_, err := wipeScript.Run(ctx, n, dir)
	return err
}
