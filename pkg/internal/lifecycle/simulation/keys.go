package simulation

import (
	"context"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/grpc"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
)

// This file shows the world's objects as etcd's keys.

const keyPrefix = "/registry/"

type revisions struct{ created, modified int64 }

func etcdKey(resource, key string) string {
	if resource == nodes {
		resource = "minions"
	}
	return keyPrefix + resource + "/" + strings.TrimPrefix(key, "/")
}

// noteWrite comes before the object is stored.
func (w *World) noteWrite(resource, key string) {
	w.revision++
	own := revisions{w.revision, w.revision}
	if w.objects[resource][key] != nil {
		own.created = w.revisions[etcdKey(resource, key)].created
	}
	w.revisions[etcdKey(resource, key)] = own
}

// eachKey visits the objects from one key up to another, or if that is empty, the first alone.
func (w *World) eachKey(from, to []byte, visit func(resource, key string)) {
	for resource, objects := range w.objects {
		for key := range objects {
			if at := etcdKey(resource, key); at == string(from) || (at > string(from) && at < string(to)) {
				visit(resource, key)
			}
		}
	}
}

// Range has one page, in no order.
func (e etcdServer) Range(ctx context.Context, r *pb.RangeRequest, _ ...grpc.CallOption) (*pb.RangeResponse, error) {
	page := &pb.RangeResponse{}
	return page, e.serve(ctx, Call{What: "range " + string(r.Key)}, true, func(w *World) error {
		w.eachKey(r.Key, r.RangeEnd, func(resource, key string) {
			value, err := runtime.Encode(wire, w.objects[resource][key].DeepCopyObject())
			if err != nil {
				w.violate("%s %s cannot be encoded: %v", resource, key, err)
			}
			at := etcdKey(resource, key)
			page.Kvs = append(page.Kvs, &mvccpb.KeyValue{
				Key: []byte(at), Value: value, CreateRevision: w.revisions[at].created, ModRevision: w.revisions[at].modified,
			})
		})
		return nil
	})
}

func (e etcdServer) Txn(ctx context.Context, r *pb.TxnRequest, _ ...grpc.CallOption) (*pb.TxnResponse, error) {
	response := &pb.TxnResponse{Header: &pb.ResponseHeader{}}
	return response, e.serve(ctx, Call{What: "transaction", Changes: true}, true, func(w *World) error {
		for _, operation := range r.Success {
			if deletion := operation.GetRequestDeleteRange(); deletion != nil {
				w.eachKey(deletion.Key, deletion.RangeEnd, w.deleteKey)
			} else {
				w.putKey(operation.GetRequestPut())
			}
		}
		w.acceptRewind()
		response.Header.Revision = w.revision
		return nil
	})
}

// deleteKey leaves a pod's container running, as in a grace period that never ends.
func (w *World) deleteKey(resource, key string) {
	if pod, isPod := w.objects[resource][key].(*corev1.Pod); isPod && w.runs(pod) {
		running := w.machines[pod.Spec.NodeName].containers
		running["removed-"+string(pod.UID)] = running[pod.Name]
		delete(running, pod.Name)
	}
	delete(w.objects[resource], key)
}

func (w *World) putKey(put *pb.PutRequest) {
	object, _, err := scheme.Codecs.UniversalDeserializer().Decode(put.Value, nil, nil)
	if err != nil {
		w.violate("%s was given a value that cannot be decoded: %v", put.Key, err)
		return
	}
	resource, _, _ := strings.Cut(strings.TrimPrefix(string(put.Key), keyPrefix), "/")
	w.put(strings.Replace(resource, "minions", nodes, 1), object)
}
