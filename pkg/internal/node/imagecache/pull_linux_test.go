package imagecache_test

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/node/imagecache"
)

const noCredentials = "no basic auth credentials"

func TestALayerIsDownloadedOnceAndAMovedTagIsNoticed(t *testing.T) {
	for _, noDigests := range []bool{false, true} {
		l, r := newLab(t)
		r.noDigests = noDigests
		image := r.push("public/app", "1", "base", "first")
		l.nodeTrusting(r).gets(image, "base+first")
		l.restart(1 << 20)
		l.nodeTrusting(r).gets(image, "base+first")
		r.push("public/app", "1", "base", "second")
		l.nodeTrusting(r).gets(image, "base+second")
		for _, layer := range []string{"base", "first", "second"} {
			l.expectDownloads(r, layer, 1)
		}
	}
}

func TestImagesOutlastAnOutageButNotTheirRemoval(t *testing.T) {
	l, r := newLab(t)
	n := l.nodeTrusting(r)
	kept, removed := r.push("public/app", "1", "kept"), r.push("public/app", "2", "removed")
	_, described, err := n.resolver().Resolve(t.Context(), kept)
	check(t, err)
	n.gets(kept, "kept")
	n.gets(removed, "removed")
	r.change(func() { delete(r.content, "public/app/2") })
	n.isRefused(removed, "not found")
	for _, status := range []int{http.StatusTooManyRequests, http.StatusInternalServerError} {
		r.change(func() { r.status = status })
		n.gets(kept, "kept")
	}
	l.unplug(r)
	l.restart(1 << 20)
	n.gets(kept, "kept")
	n.gets(kept+"@"+described.Digest.String(), "kept")
	n.isRefused(removed, "no route to registry.test")
}

func TestAPrivateImageGoesOnlyToItsCredentials(t *testing.T) {
	for _, basic := range []bool{false, true} {
		l, r := newLab(t)
		r.basic = basic
		n, image := l.nodeTrusting(r), r.push("private/app", "1", "secret")
		expectPrivate := func(toWrongLogin string) {
			t.Helper()
			n.as(rightLogin).gets(image, "secret")
			n.isRefused(image, noCredentials)
			n.as("puller:guess").isRefused(image, toWrongLogin)
			for _, other := range []node{n, n.as("puller:guess")} {
				if got, err := other.fetch(image, layerOf("secret")); err == nil {
					t.Fatalf("%q got %q by its digest", other.login, got)
				}
			}
		}
		expectPrivate("answered 401")
		l.unplug(r)
		l.restart(1 << 20)
		expectPrivate("no route")
		l.expectDownloads(r, "secret", 1)
	}
}

func TestAPasswordThatWasChangedStaysRefusedInAnOutage(t *testing.T) {
	l, r := newLab(t)
	n, image, other := l.nodeTrusting(r), r.push("private/app", "1", "secret"), r.push("private/app", "2", "more")
	n.as(rightLogin).gets(image, "secret")
	n.as(rightLogin).gets(other, "more")
	r.change(func() { r.login = "puller:new" })
	n.as(rightLogin).isRefused(image, "401")
	n.as("puller:new").gets(image, "secret")
	l.expectDownloads(r, "secret", 1)
	l.unplug(r)
	n.as("puller:new").gets(image, "secret")
	n.as(rightLogin).isRefused(image, "no route")
	n.as(rightLogin).isRefused(other, "no route")
	check(t, filepath.WalkDir(l.dir, func(path string, _ os.DirEntry, err error) error {
		if data, _ := os.ReadFile(path); bytes.Contains(data, []byte("puller")) {
			t.Errorf("%s has a login in it", path)
		}
		return err
	}))
}

func TestAnotherRegistrysWordOpensNothing(t *testing.T) {
	l, r := newLab(t)
	l.nodeTrusting(r).as(rightLogin).gets(r.push("private/app", "1", "secret"), "secret")
	other := l.addRegistry("other.test")
	claimed := other.push("public/app", "1", "secret")
	other.sendBlob = func(w http.ResponseWriter, _ *http.Request, _ []byte) { _, _ = io.WriteString(w, "guess?") }
	for range 2 {
		if got, _ := l.nodeTrusting(other).pull(claimed); got == "secret" {
			t.Fatal("a registry that lacks a layer has opened it")
		}
	}
}

func TestOneClustersCAsCountForNoOther(t *testing.T) {
	l, r := newLab(t)
	other, image := l.addRegistry("other.test"), r.push("public/app", "1", "layer")
	l.nodeTrusting(r).gets(image, "layer")
	for _, stranger := range []node{l.nodeTrusting(), l.nodeTrusting(other)} {
		stranger.withDirectAccess().isRefused(image, "unknown authority; give the cluster its CA with --trusted-ca")
	}
	l.unplug(r)
	l.nodeTrusting().isRefused(image, "no route")
	l.nodeTrusting(other).isRefused(image, "no route")
	l.nodeTrusting(other, r).gets(image, "layer")
}

func TestTheCacheFollowsARegistrysMirrorsAndCA(t *testing.T) {
	l, r := newLab(t)
	caFile := filepath.Join(t.TempDir(), "ca.pem")
	check(t, os.WriteFile(caFile, []byte(r.ca), 0o644))
	mirrors := []string{"https://down.test", "https://" + r.name + "/"}
	n := l.nodeOf(config.Cluster{Registries: []config.Registry{{Name: "docker.io", Mirrors: mirrors, CAFile: caFile}}})
	r.push("private/app", "1", "mirrored")
	n.as(rightLogin).gets("docker.io/private/app:1", "mirrored")
	l.unplug(r)
	n.as(rightLogin).gets("docker.io/private/app:1", "mirrored")
	l.nodeTrusting(r).as(rightLogin).isRefused("docker.io/private/app:1", "no route to registry-1.docker.io")
}

func TestNodesPullWhatTheCacheCannotServe(t *testing.T) {
	l, r := newLab(t)
	n, large := l.nodeTrusting(r).withDirectAccess(), strings.Repeat("x", 3<<20)
	small := r.push("public/small", "1", "small")
	n.gets(small, "small")
	n.gets(r.push("public/large", "1", large), large)
	n.gets(small, "small")
	l.expectDownloads(r, "small", 1)

	// With no length, it is found to be too large only half way.
	r.sendBlob = func(w http.ResponseWriter, request *http.Request, content []byte) {
		if request.Header.Get("Range") == "" {
			_, _ = w.Write(content)
			return
		}
		http.ServeContent(w, request, "", time.Time{}, bytes.NewReader(content))
	}
	n.gets(r.push("public/large", "1", large), large)

	l.addresses.Delete(imagecache.Hostname)
	n.as(rightLogin).gets(r.push("private/app", "1", "direct"), "direct")
}

func TestNodesShareADownloadThatIsUnderWay(t *testing.T) {
	l, r := newLab(t)
	layer, resume := strings.Repeat("layer", 1000), make(chan struct{})
	n, image := l.nodeTrusting(r), r.push("private/app", "1", layer)
	r.sendBlob = func(w http.ResponseWriter, request *http.Request, content []byte) {
		w.Header().Set("Content-Length", strconv.Itoa(len(content)))
		if request.Method == http.MethodGet {
			_, _ = w.Write(content[:100])
			w.(http.Flusher).Flush()
			select {
			case <-resume:
			case <-t.Context().Done():
			}
			_, _ = w.Write(content[100:])
		}
	}
	var readers []io.ReadCloser
	for range 3 {
		reader, err := n.as(rightLogin).open(image, layerOf(layer))
		check(t, err)
		_, err = io.ReadFull(reader, make([]byte, 50))
		check(t, err)
		readers = append(readers, reader)
	}
	if got, err := n.as("puller:guess").fetch(image, layerOf(layer)); err == nil || got != "" {
		t.Errorf("a wrong password got %d bytes", len(got))
	}
	check(t, readers[0].Close())
	close(resume)
	for _, reader := range readers[1:] {
		if rest, err := io.ReadAll(reader); err != nil || string(rest) != layer[50:] {
			t.Errorf("got %d more bytes, and %v", len(rest), err)
		}
	}
	l.expectDownloads(r, layer, 1)
}

func TestTheLimitEvictsWhatWasUsedLongestAgo(t *testing.T) {
	l, r := newLab(t)
	n, layers := l.nodeTrusting(r), map[string]string{}
	for _, name := range []string{"a", "b", "a", "c", "a", "b"} {
		layers[name] = strings.Repeat(name, 400<<10)
		n.gets(r.push("public/"+name, "1", layers[name]), layers[name])
	}
	l.expectDownloads(r, layers["a"], 1)
	l.expectDownloads(r, layers["b"], 2)
	l.restart(500 << 10)
	if size := l.sizeOfContent(); size > 500<<10 || size < 400<<10 {
		t.Errorf("%d bytes are left under a lower limit", size)
	}
}

func (l *lab) sizeOfContent() (size int64) {
	files, err := os.ReadDir(filepath.Join(l.dir, "content"))
	check(l.T, err)
	for _, file := range files {
		info, err := file.Info()
		check(l.T, err)
		size += info.Size()
	}
	return size
}

// model knows what each pull may get, and with a cache that evicts nothing, what it must.
type model struct {
	*lab
	registry *registry
	limit    int64
	down     bool
	// tags have the layer of each repository. got has the one that each login last got from it.
	tags map[string]string
	got  map[[2]string]string
}

func (m *model) checkPull(n node, trusted bool, repository string) {
	m.Helper()
	who := [2]string{repository, n.login}
	if strings.HasPrefix(repository, "public") {
		who[1] = ""
	}
	want := m.tags[repository]
	if m.down {
		want = m.got[who]
	}
	if !trusted || (who[1] != rightLogin && !strings.HasPrefix(repository, "public")) {
		want = ""
	}
	got, err := n.pull(m.registry.name + "/" + repository + ":1")
	evicted := m.down && m.limit < 1<<20
	if (err == nil && got != want) || (err != nil && want != "" && !evicted) {
		m.Fatalf("%q got %.20q from %s (%v), with %+v; want %.20q", n.login, got, repository, err, m.down, want)
	}
	if err == nil {
		m.got[who] = got
	}
	if size := m.sizeOfContent(); size > m.limit {
		m.Fatalf("the cache has %d bytes", size)
	}
}

func (m *model) step(random *rand.Rand, nodes []node) {
	repository := []string{"public/a", "public/b", "private/a", "private/b"}[random.IntN(4)]
	switch action := random.IntN(12); {
	case action < 2 || m.tags[repository] == "":
		// Repositories share layers, also between public and private ones.
		m.tags[repository] = strings.Repeat(fmt.Sprint(random.IntN(6)), 1000)
		m.registry.push(repository, "1", m.tags[repository])
	case action == 2 && m.down:
		m.down = false
		m.plugIn(m.registry)
	case action == 2:
		m.down = true
		m.unplug(m.registry)
	case action == 3:
		m.restart(m.limit)
	default:
		i, login := random.IntN(len(nodes)), []string{"", rightLogin, rightLogin, "puller:guess"}[random.IntN(4)]
		m.checkPull(nodes[i].as(login), i > 0, repository)
	}
}

func TestRandomPullsGetWhatTheRegistryGaveThemAndNothingElse(t *testing.T) {
	for seed := range uint64(6) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			l, r := newLab(t)
			m := model{lab: l, registry: r, tags: map[string]string{}, got: map[[2]string]string{}}
			m.limit = []int64{1 << 20, 3000}[seed%2]
			l.restart(m.limit)
			nodes := []node{l.nodeTrusting(), l.nodeTrusting(r), l.nodeTrusting(r, l.addRegistry("other.test"))}
			random := rand.New(rand.NewPCG(seed, 0))
			for range 80 {
				m.step(random, nodes)
			}
		})
	}
}
