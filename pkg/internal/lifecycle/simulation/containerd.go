package simulation

import (
	"context"
	"net"
	"strings"

	leasesapi "github.com/containerd/containerd/api/services/leases/v1"
	"github.com/containerd/containerd/v2/pkg/protobuf/types"
	"google.golang.org/grpc"
	"google.golang.org/grpc/test/bufconn"
)

// dialContainerd connects to one that has no images.
func (s *Session) dialContainerd(ctx context.Context) (net.Conn, error) {
	listener, server := bufconn.Listen(4096), grpc.NewServer(grpc.UnknownServiceHandler(answerNothing))
	go func() { _ = server.Serve(listener) }() // It ends with Stop.
	context.AfterFunc(s.closed, server.Stop)
	return listener.DialContext(ctx)
}

// answerNothing gives any list as empty, since all empty messages have the same bytes.
func answerNothing(_ any, stream grpc.ServerStream) error {
	// A client whose request is answered before it is sent gets an error.
	if err := stream.RecvMsg(&types.Empty{}); err != nil {
		return err
	}
	if method, _ := grpc.MethodFromServerStream(stream); strings.HasSuffix(method, ".Leases/Create") {
		return stream.SendMsg(&leasesapi.CreateResponse{Lease: &leasesapi.Lease{ID: "lease"}})
	}
	return stream.SendMsg(&types.Empty{})
}
