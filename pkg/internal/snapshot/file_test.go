package snapshot

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/klauspost/compress/zstd"
)

type member struct {
	*tar.Header
	content string
}

func tarOf(members ...member) string {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, m := range members {
		check(w.WriteHeader(m.Header))
		must(io.WriteString(w, m.content))
	}
	check(w.Close())
	return archive.String()
}

var packer = must(zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1)))

func packed(plain string) []byte {
	body := packer.EncodeAll([]byte(plain), nil)
	return append(body, trailer(crc32.ChecksumIEEE(body))...)
}

func blobMember(content string) member { return member{blobHeader(blobOf(content)), content} }

func textMember(description string) member {
	return member{descriptionHeader([]byte(description)), description}
}

func descriptionMember(s Snapshot) member { return textMember(string(must(json.Marshal(s)))) }

func fileOf(members ...member) []byte { return packed(tarOf(members...)) }

func wantRefused(t *testing.T, s Store, file []byte, words string) {
	t.Helper()
	opened, err := s.OpenFile(t.Context(), bytes.NewReader(file), "FILE")
	wantError(t, err, words)
	if err == nil {
		opened.Close()
	}
	wantEntries(t, s.Dir)
}

func exported(t *testing.T, described Snapshot, contents ...string) []byte {
	s := newStore(t)
	check(drafted(t, s, described.Name, contents...).Commit(described))
	opened := must(s.Open(t.Context(), described.Name))
	defer opened.Close()
	var file bytes.Buffer
	check(opened.Export(t.Context(), &file))
	return file.Bytes()
}

func TestRandomSnapshotsSurviveAFile(t *testing.T) {
	for seed := range byte(6) {
		source := rand.NewChaCha8([32]byte{seed})
		random := rand.New(source)
		var contents []string
		add := func(content string) Blob {
			contents = append(contents, content)
			return blobOf(content)
		}
		noise := func() string {
			data := make([]byte, []int{0, 0, 1, 511, 512, 70_000, bufferSize + 1}[random.IntN(7)])
			must(source.Read(data))
			return string(data)
		}
		want := describing("")
		want.Objects = add(noise())
		want.Pristine = add(noise())
		for i := range random.IntN(3) {
			name := fmt.Sprint("n", i)
			want.Volumes = append(want.Volumes, Volume{Name: name, Data: add(tarOf(regular("./f", noise())))})
			want.Images = append(want.Images, Image{Name: name, Manifest: add(noise()), Blobs: []Blob{add(noise())}})
		}
		file := exported(t, want, contents...)
		s := newStore(t)
		got := must(s.OpenFile(t.Context(), bytes.NewReader(file), "FILE"))
		if diff := cmp.Diff(must(json.Marshal(want)), must(json.Marshal(got.Snapshot))); diff != "" {
			t.Errorf("seed %d: %s", seed, diff)
		}
		for _, content := range contents {
			wantBlob(t, got, content)
		}
		got.Close()
		wantRefused(t, s, file[:random.IntN(len(file))], "FILE is")
		file[random.IntN(len(file))] ^= 1 << random.IntN(8)
		wantRefused(t, s, file, "FILE is")
	}
}

func TestEveryCutAndEveryChangedByteIsRefused(t *testing.T) {
	s := newStore(t)
	file := exported(t, describing("data"), "data")
	for i := range file {
		wantRefused(t, s, file[:i], "FILE is")
		changed := slices.Clone(file)
		changed[i] ^= 1 << (i % 8)
		wantRefused(t, s, changed, "FILE is")
	}
}

func refusedFiles() map[string][]byte {
	data := blobMember("data")
	described := descriptionMember(describing("data"))
	good := fileOf(described, data)
	with := func(change func(*Snapshot)) []byte {
		s := describing("data")
		change(&s)
		return fileOf(descriptionMember(s), data)
	}
	volume := Volume{Name: "v", Data: blobOf("data")}
	volumes := slices.Repeat([]Volume{volume}, maxVolumes+1)
	layers := make([]Blob, maxBlobs)
	for i := range layers {
		layers[i].Size = int64(i)
	}
	altered := member{described.Header, strings.Replace(described.content, `"c"`, `"d"`, 1)}
	padded := blobMember("data")
	padded.PAXRecords = map[string]string{"comment": strings.Repeat("x", maxHeaders)}
	return map[string][]byte{
		"not a snapshot file#empty":     nil,
		"not a snapshot file#tar":       []byte(tarOf(described, data)),
		"not a snapshot file#text":      packed(strings.Repeat("text", 200)),
		"not a snapshot file#other tar": fileOf(data),
		"window size exceeded":          []byte(zstdMagic + "\x00\x88" + strings.Repeat("\x00", 20)),
		"cut short#headers":             fileOf(described, padded),
		"damaged#one byte":              append(slices.Clone(good), 0),
		"after the end#garbage":         append(slices.Clone(good), "some more garbage"...),
		"after the end#twice":           slices.Concat(good, good),
		"after the end#padding":         packed(tarOf(described, data) + "\x00"),
		"end with its checksum":         slices.Concat(good, good[len(good)-trailerSize:]),
		"upgrade kindlike":              fileOf(textMember(`{"formatVersion": 2, "config": 1}`)),
		"description does not have its": fileOf(altered, data),
		"lacks 1 of its 1 blobs":        fileOf(described),
		"not in the description":        fileOf(described, data, blobMember("more")),
		"in the file twice":             fileOf(described, data, data),
		"does not have its checksum":    fileOf(described, member{data.Header, "date"}),
		"not a file of 5 bytes":         with(func(s *Snapshot) { s.Objects.Size = 5 }),
		"no format version":             with(func(s *Snapshot) { s.FormatVersion = 0 }),
		"no config":                     with(func(s *Snapshot) { s.Config = nil }),
		"not a SHA-256 digest":          with(func(s *Snapshot) { s.Objects.Digest = "sha256:../../x" }),
		"negative size":                 with(func(s *Snapshot) { s.Objects.Size = -1 }),
		"two sizes":                     with(func(s *Snapshot) { s.Pristine.Digest = s.Objects.Digest }),
		"valid snapshot name":           with(func(s *Snapshot) { s.Name = "../s" }),
		"valid node name":               with(func(s *Snapshot) { s.Nodes = []Node{{Name: "a b"}} }),
		"valid volume name":             with(func(s *Snapshot) { s.Volumes = []Volume{{"../v", s.Objects}} }),
		"valid image name":              with(func(s *Snapshot) { s.Images = []Image{{Manifest: s.Objects}} }),
		"listed twice":                  with(func(s *Snapshot) { s.Volumes = volumes[:2] }),
		"cannot be unpacked safely":     with(func(s *Snapshot) { s.Volumes = volumes[:1] }),
		"10000 volumes":                 with(func(s *Snapshot) { s.Volumes = volumes }),
		"2000 images":                   with(func(s *Snapshot) { s.Images = make([]Image, maxImages+1) }),
		"15000 blobs":                   with(func(s *Snapshot) { s.Images = []Image{{Blobs: layers}} }),
		"1024 GiB":                      with(func(s *Snapshot) { s.Pristine.Size = 1<<63 - 1 }),
		"16 MiB in its description":     fileOf(textMember(strings.Repeat(" ", maxDescription+1))),
		"300000":                        fileOf(textMember(strings.Repeat(",", maxSeparators+1))),
	}
}

func TestBadFilesAreRefusedAndLeaveNothing(t *testing.T) {
	s := newStore(t)
	for name, file := range refusedFiles() {
		words, _, _ := strings.Cut(name, "#")
		t.Run(name, func(t *testing.T) { wantRefused(t, s, file, words) })
	}
}

func TestFileLargerThanTheFreeSpaceIsRefusedUnread(t *testing.T) {
	s := Store{Dir: t.TempDir()}
	if free, known := freeSpace(s.Dir); !known || free > maxSize/2 {
		t.Skip("the disk may have room for the largest snapshot")
	}
	described := describing("data")
	described.Objects.Size = maxSize
	wantRefused(t, s, fileOf(descriptionMember(described)), "make room")
}

func FuzzOpenFile(f *testing.F) {
	volume := tarOf(regular("./f", "text"), link(tar.TypeSymlink, "./l", "/"))
	described := describing("data")
	described.Volumes = []Volume{{Name: "v", Data: blobOf(volume)}}
	good := tarOf(descriptionMember(described), blobMember("data"), blobMember(volume))
	f.Add([]byte(good), true)
	f.Add([]byte(good[:2000]), true)
	f.Add(packed(good), false)
	f.Fuzz(func(t *testing.T, file []byte, pack bool) {
		if pack {
			file = packed(string(file))
		}
		s := newStore(t)
		if opened, err := s.OpenFile(t.Context(), bytes.NewReader(file), "FILE"); err == nil {
			check(opened.Export(t.Context(), io.Discard))
			opened.Close()
		}
		wantEntries(t, s.Dir)
	})
}
