package snapshot

import (
	"archive/tar"
	"bytes"
	"fmt"
	"strings"
	"testing"
)

func regular(name, content string) member {
	return member{&tar.Header{Name: name, Size: int64(len(content))}, content}
}

func link(kind byte, name, target string) member {
	return member{Header: &tar.Header{Typeflag: kind, Name: name, Linkname: target}}
}

// extended is an archive of a file with some bytes of data. Its extended header has records such as "size=1",
// in GNU tar's namespace for sparse files.
func extended(name string, stored int, records ...string) string {
	var text strings.Builder
	for _, record := range records {
		rest := " GNU.sparse." + record + "\n"
		fmt.Fprint(&text, len(rest)+len(fmt.Sprint(len(rest))), rest)
	}
	// The tar writer makes no such header, so a file's is changed into one.
	header := []byte(tarOf(regular("./PaxHeaders/f", text.String())))
	header[156] = tar.TypeXHeader
	copy(header[148:], "        ")
	sum := 0
	for _, b := range header[:512] {
		sum += int(b)
	}
	copy(header[148:], fmt.Sprintf("%06o\x00", sum))
	return string(header[:len(header)-2*512]) + tarOf(regular(name, strings.Repeat("x", stored)))
}

// sparse is an archive of one file that is all hole.
func sparse(name string, size int64) string {
	return extended(name, 0, fmt.Sprint("size=", size), "numblocks=1", fmt.Sprint("offset=", size), "numbytes=0")
}

func describingVolumes(archive string, count int) Snapshot {
	described := describing("data")
	for i := range count {
		described.Volumes = append(described.Volumes, Volume{Name: fmt.Sprint("v", i), Data: blobOf(archive)})
	}
	return described
}

func withVolumes(archive string, count int) []byte {
	return fileOf(descriptionMember(describingVolumes(archive, count)), blobMember("data"), blobMember(archive))
}

func TestVolumesThatEscapeOrExplodeAreNeitherTakenNorRead(t *testing.T) {
	out := link(tar.TypeSymlink, "./d/l", "/etc")
	global := member{Header: &tar.Header{Typeflag: tar.TypeXGlobalHeader, PAXRecords: map[string]string{"path": "/x"}}}
	sizedDir := member{Header: &tar.Header{Typeflag: tar.TypeDir, Name: "d", Size: 1}}
	s := newStore(t)
	for words, archives := range map[string][]string{
		"leads out of the volume": {
			tarOf(regular("/etc/x", "")), tarOf(regular("../x", "")), tarOf(regular("./a/../../x", "")),
			tarOf(out, regular("./d/l/x", "")), tarOf(out, regular("d//./l/y/x", "")), tarOf(out, regular("./d/l", "")),
			tarOf(out, link(tar.TypeDir, "./d/l/", "")), tarOf(link(tar.TypeSymlink, ".", "/")),
			tarOf(out, link(tar.TypeLink, "./h", "./d/l"), regular("./h/x", "")), sparse("../x", 1),
		},
		"hard link out of the volume": {
			tarOf(link(tar.TypeLink, "./h", "/etc/x")), tarOf(link(tar.TypeLink, "./h", "../x")),
			tarOf(out, link(tar.TypeLink, "./h", "./d/l/x")), tarOf(out, link(tar.TypeLink, "./h", "./d/l/.")),
		},
		"unexpected kind": {tarOf(global), tarOf(sizedDir)},
		// The node's tar would look for the next member in another place.
		"sparse": {
			extended("./f", 0, "size=512"),
			extended("./f", 0, "size=512", "numblocks=1", "offset=0", "numbytes=512"),
			extended("./f", 2, "size=512", "numblocks=2", "offset=0", "numbytes=1", "offset=2", "numbytes=1"),
			extended("./f", 1, "size=512", "numblocks=1", "offset=0", "numbytes=1", "numblocks=1"),
			extended("./f", 1, "size=512", "numblocks=1", "offset=512", "numbytes=1"),
			extended("./f", 0, "major=0", "minor=1", "name=./g", "size=1", "numblocks=1", "map=1,0"),
		},
		"4095 bytes in a name": {tarOf(regular(strings.Repeat("a", maxPath+1), ""))},
		"1024 GiB":             {sparse("./f", 1<<62), sparse("./f", maxSize/2+1)},
	} {
		for _, archive := range archives {
			wantRefused(t, s, withVolumes(archive, 2), words)
			draft := drafted(t, s, "s", "data", archive)
			wantError(t, draft.Commit(describingVolumes(archive, 2)), words)
			draft.Close()
		}
	}
}

func TestOrdinaryVolumesAreAccepted(t *testing.T) {
	for _, archive := range []string{sparse("./f", 1<<30), tarOf(
		link(tar.TypeDir, "./", ""), regular("./a..b", "text"), link(tar.TypeLink, "./h", "./a..b"),
		link(tar.TypeSymlink, "./l", "/etc"), link(tar.TypeSymlink, "./up", "../.."), regular("./l2/l", ""),
		link(tar.TypeFifo, "./pipe", ""), regular("./"+strings.Repeat("é", 200), ""),
	)} {
		opened := must(newStore(t).OpenFile(t.Context(), bytes.NewReader(withVolumes(archive, 2)), "FILE"))
		wantBlob(t, opened, archive)
		opened.Close()
	}
}

func TestAFileWithManyHolesSurvivesAnExport(t *testing.T) {
	const holes = 20_000
	records := []string{fmt.Sprint("size=", holes<<20), fmt.Sprint("numblocks=", holes)}
	for i := range holes {
		records = append(records, fmt.Sprint("offset=", i<<20), "numbytes=512")
	}
	archive := extended("./f", holes*512, records...)
	file := exported(t, describingVolumes(archive, 1), "data", archive)
	opened, err := newStore(t).OpenFile(t.Context(), bytes.NewReader(file), "FILE")
	if err != nil {
		t.Fatal(err)
	}
	defer opened.Close()
	wantBlob(t, opened, archive)
}
