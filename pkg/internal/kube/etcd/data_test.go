package etcd

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
)

// The format is that of etcd's server/storage/wal/encoder.go and walpb/record.proto, and of raftpb's HardState.
const (
	metadataType = iota + 1
	entryType
	stateType
	crcType
	snapshotType
)

func withNumber(message []byte, field protowire.Number, value uint64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(message, field, protowire.VarintType), value)
}

func frame(kind uint64, data []byte) []byte {
	record := withNumber(withNumber(nil, 1, kind), 2, 0xdeadbeef)
	if data != nil {
		record = protowire.AppendBytes(protowire.AppendTag(record, 3, protowire.BytesType), data)
	}
	header, padding := binary.LittleEndian.AppendUint64(nil, uint64(len(record))), -len(record)&7
	if padding > 0 {
		header[7] = 0x80 + byte(padding)
	}
	return slices.Concat(header, record, make([]byte, padding))
}

func hardState(p Position) []byte {
	const vote = 0x8e9e05c52164694d
	return withNumber(withNumber(withNumber(nil, 1, p.Term), 2, vote), 3, p.Commit)
}

// randomLog also returns the position that each of its prefixes has.
func randomLog(random *rand.Rand) (wal []byte, positions []Position) {
	var current Position
	add := func(kind uint64, data []byte, after Position) {
		wal = append(wal, frame(kind, data)...)
		positions = append(positions, slices.Repeat([]Position{current}, len(wal)-len(positions))...)
		current = after
	}
	add(crcType, nil, current)
	add(metadataType, withNumber(nil, 1, random.Uint64()), current)
	for range random.IntN(12) {
		next := Position{current.Term + random.Uint64N(2), current.Commit + random.Uint64N(1<<random.IntN(40))}
		switch random.IntN(3) {
		case 0:
			add(stateType, hardState(next), next)
		case 1:
			add(snapshotType, hardState(next), current)
		default:
			// A client may store anything, even what looks like a record.
			add(entryType, append(frame(stateType, hardState(next)), make([]byte, random.IntN(8))...), current)
		}
	}
	return wal, append(positions, current)
}

func TestThePositionIsThatOfTheLastWholeState(t *testing.T) {
	for seed := range uint64(30) {
		wal, positions := randomLog(rand.New(rand.NewPCG(seed, 0)))
		for length, want := range positions {
			if got := lastPosition(bytes.NewReader(wal[:length])); got != want {
				t.Fatalf("seed %d, cut at %d of %d: got %+v, want %+v", seed, length, len(wal), got, want)
			}
		}
	}
}

// etcd allocates a file ahead, so a write that a power cut has torn ends in zeros, and not in the file's end.
func TestATornStateDoesNotHideTheOnesBeforeIt(t *testing.T) {
	whole, torn := Position{Term: 3, Commit: 70_000}, Position{Term: 3, Commit: 70_001}
	last := frame(stateType, hardState(torn))
	for length := range len(last) + 1 {
		wal := slices.Concat(frame(stateType, hardState(whole)), last[:length], make([]byte, 512))
		if got := lastPosition(bytes.NewReader(wal)); got != whole && got != torn {
			t.Errorf("torn at %d of %d: got %+v", length, len(last), got)
		}
	}
}

func TestALogEndsWhereItIsDamaged(t *testing.T) {
	want := Position{Term: 2, Commit: 9}
	for name, damage := range map[string][]byte{"zeros": make([]byte, 8), "a huge size": bytes.Repeat([]byte{0xff}, 8)} {
		wal := slices.Concat(frame(stateType, hardState(want)), damage, frame(stateType, hardState(Position{5, 50})))
		if got := lastPosition(bytes.NewReader(wal)); got != want {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}
