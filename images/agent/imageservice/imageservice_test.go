//go:build linux

package imageservice

import (
	"net"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/kindlike/kindlike/images/agent/protocol"
)

// rawCodec leaves messages encoded.
type rawCodec struct{}

func (rawCodec) Name() string                  { return "proto" }
func (rawCodec) Marshal(v any) ([]byte, error) { return *v.(*[]byte), nil }
func (rawCodec) Unmarshal(data []byte, v any) error {
	*v.(*[]byte) = append([]byte{}, data...)
	return nil
}

// offlineRuntime has every image but "absent" ones. As in k8s.io/cri-api v0.36.3
// (pkg/apis/runtime/v1/api.proto), the status of a missing image is empty, and no error.
func offlineRuntime(_ any, stream grpc.ServerStream) error {
	var request, response []byte
	if err := stream.RecvMsg(&request); err != nil {
		return err
	}
	switch method, _ := grpc.MethodFromServerStream(stream); {
	case method == pullImageMethod:
		return status.Error(codes.NotFound, "100% offline")
	case method != imageStatusMethod:
		response = request
	case !strings.Contains(string(request), "absent"):
		// An Image with a size, an ID and a tag.
		response = []byte("\x0a\x0a" + "\x20\x80\x01" + "\x0a\x02id" + "\x12\x01t")
	}
	return stream.SendMsg(&response)
}

func TestOnlyPreloadedImagesAreNotPulled(t *testing.T) {
	dir := t.TempDir()
	listen := func(name string) net.Listener {
		listener, err := net.Listen("unix", filepath.Join(dir, name))
		if err != nil {
			t.Fatal(err)
		}
		return listener
	}
	runtime := grpc.NewServer(grpc.ForceServerCodec(rawCodec{}), grpc.UnknownServiceHandler(offlineRuntime))
	preloaded := []string{"docker.io/library/busybox:1", "example/dns", "example/absent:1"}
	service := newImageServer(filepath.Join(dir, "r"), preloaded)
	runtimeListener, serviceListener := listen("r"), listen("s")
	go func() { _ = runtime.Serve(runtimeListener) }()
	go func() { _ = service.Serve(serviceListener) }()
	defer runtime.Stop()
	defer service.Close()
	kubelet, err := grpc.NewClient("unix://"+filepath.Join(dir, "s"),
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDefaultCallOptions(grpc.ForceCodec(rawCodec{})))
	if err != nil {
		t.Fatal(err)
	}
	defer kubelet.Close()
	call := func(method string, request []byte) string {
		var response []byte
		if err := kubelet.Invoke(t.Context(), method, &request, &response); err != nil {
			return err.Error()
		}
		return string(response)
	}

	const local, pulled = "\x0a\x02id", "rpc error: code = NotFound desc = 100% offline"
	for name, want := range map[string]string{
		"busybox:1": local, "example/dns:7": local, protocol.AgentRepository + ":abc": local,
		"busybox:2": pulled, "example/dns-private:7": pulled, "example/absent:1": pulled, "": pulled,
	} {
		if got := call(pullImageMethod, encodeField(encodeField([]byte(name)))); got != want {
			t.Errorf("pulling %q: got %q", name, got)
		}
	}
	large := strings.Repeat("x", 1<<20)
	if got := call("/runtime.v1.ImageService/ListImages", []byte(large)); got != large {
		t.Errorf("another call got %.100q", got)
	}
	runtime.Stop()
	if got := call(imageStatusMethod, nil); !strings.Contains(got, "code = Unavailable") {
		t.Errorf("without containerd: got %q", got)
	}
}
