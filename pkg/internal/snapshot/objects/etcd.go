package objects

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
)

const (
	prefix   = "/registry/"
	events   = "events/"
	pageSize = 1000
	// etcd takes 128 operations in a transaction, and 1.5 MiB in a request.
	batchOperations = 128
	batchBytes      = 1 << 20
)

// Store is a cluster's etcd.
type Store struct{ KV pb.KVClient }

// rangeOf returns the bounds of the keys that begin with a path, which is "" or ends in a slash.
func rangeOf(path string) (from, to []byte) {
	return []byte(prefix + path), []byte(strings.TrimSuffix(prefix+path, "/") + "0")
}

// Read returns the objects below a path such as "pods/", or with "", all, as they were at one moment.
// It leaves out what expires by itself, such as Events.
func (s Store) Read(ctx context.Context, path string) (Set, error) {
	request := &pb.RangeRequest{Limit: pageSize}
	request.Key, request.RangeEnd = rangeOf(path)
	set := Set{}
	for {
		page, err := s.KV.Range(ctx, request, grpc.MaxCallRecvMsgSize(math.MaxInt32))
		if err != nil {
			return nil, fmt.Errorf("reading etcd: %s", status.Convert(err).Message())
		}
		for _, pair := range page.Kvs {
			if key := strings.TrimPrefix(string(pair.Key), prefix); pair.Lease == 0 && !strings.HasPrefix(key, events) {
				set.add(key, pair)
			}
		}
		if !page.More {
			return set, nil
		}
		if request.Revision == 0 {
			request.Revision = page.Header.Revision
		}
		request.Key = keyAfter(page.Kvs[len(page.Kvs)-1].Key)
	}
}

// keyAfter skips the rest of the Events, which may outnumber all other objects.
func keyAfter(last []byte) []byte {
	if from, to := rangeOf(events); bytes.HasPrefix(last, from) {
		return to
	}
	return append(last, 0)
}

// Put writes objects in their order, and returns the revision after the last, or 0 for none.
func (s Store) Put(ctx context.Context, all []*Object) (revision int64, err error) {
	var operations []*pb.RequestOp
	for _, o := range all {
		put := &pb.PutRequest{Key: []byte(prefix + o.Key), Value: o.Value}
		operations = append(operations, &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: put}})
	}
	return s.commit(ctx, operations)
}

// Delete removes objects in their order.
func (s Store) Delete(ctx context.Context, all []*Object) error {
	var operations []*pb.RequestOp
	for _, o := range all {
		operations = append(operations, deletion([]byte(prefix+o.Key), nil))
	}
	_, err := s.commit(ctx, operations)
	return err
}

// DeleteEvents removes all Events, and returns the revision after that.
func (s Store) DeleteEvents(ctx context.Context) (revision int64, err error) {
	return s.commit(ctx, []*pb.RequestOp{deletion(rangeOf(events))})
}

func deletion(from, to []byte) *pb.RequestOp {
	request := &pb.DeleteRangeRequest{Key: from, RangeEnd: to}
	return &pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: request}}
}

func (s Store) commit(ctx context.Context, operations []*pb.RequestOp) (revision int64, err error) {
	for len(operations) > 0 {
		count, size := 1, operations[0].Size()
		for count < min(len(operations), batchOperations) && size+operations[count].Size() <= batchBytes {
			size += operations[count].Size()
			count++
		}
		response, err := s.KV.Txn(ctx, &pb.TxnRequest{Success: operations[:count]})
		if err != nil {
			return 0, fmt.Errorf("writing to etcd: %s", status.Convert(err).Message())
		}
		revision = response.Header.Revision
		operations = operations[count:]
	}
	return revision, nil
}
