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

// sparse is an archive of one file that is all hole. The tar writer drops GNU's records, so they are renamed later.
func sparse(name string, size int64) string {
	m := regular("./placeholder", "")
	m.PAXRecords = map[string]string{
		"GNU_sparse.major": "0", "GNU_sparse.minor": "1", "GNU_sparse.name": name,
		"GNU_sparse.size": fmt.Sprint(size), "GNU_sparse.numblocks": "1", "GNU_sparse.map": fmt.Sprint(size, ",0"),
	}
	return strings.ReplaceAll(tarOf(m), "GNU_sparse", "GNU.sparse")
}

func withVolumes(archive string, count int) []byte {
	described := describing("data")
	for i := range count {
		described.Volumes = append(described.Volumes, Volume{Name: fmt.Sprint("v", i), Data: blobOf(archive)})
	}
	return fileOf(descriptionMember(described), blobMember("data"), blobMember(archive))
}

func TestVolumesThatEscapeOrExplodeAreRefused(t *testing.T) {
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
		"unexpected kind":      {tarOf(global), tarOf(sizedDir)},
		"4096 bytes in a name": {tarOf(regular(strings.Repeat("a", maxPath+1), ""))},
		"1024 GiB":             {sparse("./f", 1<<62), sparse("./f", maxSize/2+1)},
	} {
		for _, archive := range archives {
			wantRefused(t, s, withVolumes(archive, 2), words)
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
