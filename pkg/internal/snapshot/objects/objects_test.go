package objects

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/grpc"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestKeys(t *testing.T) {
	for key, want := range map[string]string{
		"pods/default/web":                 "pods|default|web|pods default/web",
		"minions/a.example.com":            "minions||a.example.com|nodes a.example.com",
		"services/specs/a/b":               "services/specs|a|b|services a/b",
		"services/endpoints/a/b":           "services/endpoints|a|b|endpoints a/b",
		"controllers/a/b":                  "controllers|a|b|replicationcontrollers a/b",
		"ingress/a/b":                      "ingress|a|b|ingresses a/b",
		"ipaddresses/fd00:10:96::1":        "ipaddresses||fd00:10:96::1|ipaddresses fd00:10:96::1",
		"roles/a/system:controller:signer": "roles|a|system:controller:signer|roles a/system:controller:signer",
		"example.com/widgets/a/b":          "example.com/widgets|a|b|widgets.example.com a/b",
		"example.com/widgets/b.c":          "example.com/widgets||b.c|widgets.example.com b.c",
		"example.com":                      "example.com|||example.com ",
	} {
		o := &Object{Key: key}
		if got := strings.Join([]string{o.Resource(), o.Namespace(), o.Name(), o.String()}, "|"); got != want {
			t.Errorf("%s: got %q, want %q", key, got, want)
		}
	}
}

func TestValues(t *testing.T) {
	pod, err := New("pods/a/b", &corev1.Pod{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: metav1.ObjectMeta{UID: "1"},
		Spec:       corev1.PodSpec{NodeName: "n"},
	})
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		value, uid       string
		isPod, encrypted bool
	}{
		{value: string(pod.Value), uid: "1", isPod: true},
		{value: `{"apiVersion":"example.com/v1","kind":"Pod","metadata":{"uid":"2"}}`, uid: "2"},
		{value: "k8s:enc:aescbc:v1:key:\xff", encrypted: true},
		{value: "k8s\x00\xff"},
		{},
	} {
		o := &Object{Value: []byte(c.value)}
		if string(o.Meta().UID) != c.uid || (As[*corev1.Pod](o) != nil) != c.isPod || o.Encrypted() != c.encrypted {
			t.Errorf("%q: UID %q, decoded %v, encrypted %t", c.value, o.Meta().UID, o.Decode(), o.Encrypted())
		}
	}
}

var sample = Set{
	"pods/a/b":   {Key: "pods/a/b", Value: []byte("\x00\xff"), Created: 3, Modified: 300},
	"podsets/ab": {Key: "podsets/ab", Value: bytes.Repeat([]byte("x"), 200)},
}

func TestEncoding(t *testing.T) {
	data := sample.Encode()
	if got, err := Parse(data); err != nil || !reflect.DeepEqual(got, sample) || len(got.Of("pods")) != 1 {
		t.Errorf("got %v, %v", got, err)
	}
	for size := range len(data) {
		got, err := Parse(data[:size])
		if err == nil && !bytes.Equal(got.Encode(), data[:size]) {
			t.Errorf("a cut within an object, at byte %d, was accepted", size)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(sample.Encode())
	f.Add([]byte("\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"))
	f.Add([]byte{0})
	f.Fuzz(func(t *testing.T, data []byte) {
		set, err := Parse(data)
		if err != nil {
			return
		}
		for _, o := range set {
			_, _, _ = o.String(), o.Meta(), o.Decode()
		}
		again, err := Parse(set.Encode())
		if err != nil || !bytes.Equal(again.Encode(), set.Encode()) {
			t.Errorf("%v came back as %v, %v", set, again, err)
		}
	})
}

// fakeKV has etcd's limits. Its revision rises at each call, as if others wrote too.
type fakeKV struct {
	pb.KVClient
	pairs    map[string]*mvccpb.KeyValue
	revision int64
	readAt   []int64
	written  []string
	err      error
}

func (kv *fakeKV) keys(from, to []byte) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(kv.pairs)), func(key string) bool {
		return key < string(from) || key >= string(to)
	})
}

func (kv *fakeKV) Range(_ context.Context, r *pb.RangeRequest, _ ...grpc.CallOption) (*pb.RangeResponse, error) {
	kv.revision++
	kv.readAt = append(kv.readAt, r.Revision)
	keys := kv.keys(r.Key, r.RangeEnd)
	page := &pb.RangeResponse{Header: &pb.ResponseHeader{Revision: kv.revision}, More: len(keys) > int(r.Limit)}
	for _, key := range keys[:min(len(keys), int(r.Limit))] {
		page.Kvs = append(page.Kvs, kv.pairs[key])
	}
	return page, kv.err
}

func (kv *fakeKV) Txn(_ context.Context, r *pb.TxnRequest, _ ...grpc.CallOption) (*pb.TxnResponse, error) {
	if len(r.Success) > 128 || r.Size() > 3<<19 {
		return nil, errors.New("the request is too large")
	}
	kv.revision++
	for _, operation := range r.Success {
		if put := operation.GetRequestPut(); put != nil {
			kv.pairs[string(put.Key)] = &mvccpb.KeyValue{Key: put.Key, Value: put.Value, ModRevision: kv.revision}
			kv.written = append(kv.written, strings.TrimPrefix(string(put.Key), prefix))
			continue
		}
		deletion := operation.GetRequestDeleteRange()
		delete(kv.pairs, string(deletion.Key))
		if deletion.RangeEnd != nil {
			for _, key := range kv.keys(deletion.Key, deletion.RangeEnd) {
				delete(kv.pairs, key)
			}
		}
	}
	return &pb.TxnResponse{Header: &pb.ResponseHeader{Revision: kv.revision}}, kv.err
}

func numbered(path string, count, size int) (all []*Object) {
	for i := range count {
		all = append(all, &Object{Key: fmt.Sprint(path, i), Value: make([]byte, size)})
	}
	return all
}

func TestStore(t *testing.T) {
	leased := &mvccpb.KeyValue{Key: []byte(prefix + "masterleases/a"), Lease: 1}
	kv := &fakeKV{pairs: map[string]*mvccpb.KeyValue{string(leased.Key): leased, "/other": {Key: []byte("/other")}}}
	store, ctx := Store{kv}, t.Context()
	pods := numbered("pods/a/", 1500, 1)
	large := append(numbered("podsets/", 4, 700<<10), numbered("big/", 1, 1<<20)...)
	all := slices.Concat(pods, numbered("events/a/", 3000, 1), large)
	if revision, err := store.Put(ctx, all); err != nil || revision != kv.revision || revision > 40 {
		t.Fatalf("Put: revision %d of %d, %v", revision, kv.revision, err)
	}
	if !slices.EqualFunc(all, kv.written, func(o *Object, key string) bool { return o.Key == key }) {
		t.Error("Put did not keep the order")
	}
	first := kv.revision + 1
	if set, err := store.Read(ctx, ""); err != nil || len(set) != 1505 || set["pods/a/0"].Modified != 1 {
		t.Errorf("Read: %d objects, %v", len(set), err)
	}
	if want := []int64{0, first, first}; !slices.Equal(kv.readAt, want) {
		t.Errorf("the pages were read at the revisions %v, want %v", kv.readAt, want)
	}
	if set, err := store.Read(ctx, "pods/"); err != nil || len(set) != len(pods) {
		t.Errorf("Read of pods: %d objects, %v", len(set), err)
	}
	_, err := store.DeleteEvents(ctx)
	if err = errors.Join(err, store.Delete(ctx, pods)); err != nil || len(kv.pairs) != 7 {
		t.Errorf("%d keys are left, %v", len(kv.pairs), err)
	}
	kv.err = errors.New("no leader")
	_, err = store.Read(ctx, "")
	got := fmt.Sprint(err, "; ", store.Delete(ctx, pods))
	if want := "reading etcd: no leader; writing to etcd: no leader"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
