//go:build linux

// Package imageservice is the serve-images subcommand: a proxy for the CRI's ImageService.
package imageservice

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/images/agent/protocol"
)

// The methods and field numbers of the CRI's ImageService.
const (
	pullImageMethod   = "/runtime.v1.ImageService/PullImage"
	imageStatusMethod = "/runtime.v1.ImageService/ImageStatus"
	// fieldNumber is that of every field that is read or written here: the image in both requests and
	// both responses, the name in an ImageSpec, and the ID in an Image.
	fieldNumber = 1
)

// imageService stands between the kubelet and containerd where admission makes every pod pull its images.
// It answers a pull of one of the cluster's own images with the node's copy, and passes all else on.
type imageService struct {
	runtime http.RoundTripper
	// preloaded has full names. One without a tag stands for all its tags.
	preloaded []string
}

// Run serves the kubelet on a socket.
func Run(args []string) error {
	if len(args) < 2 {
		return errors.New("usage: serve-images SOCKET CONTAINERD-SOCKET IMAGE")
	}
	_ = os.Remove(args[0]) // If it stays, listening fails.
	listener, err := net.Listen("unix", args[0])
	if err != nil {
		return err
	}
	if err := os.Chmod(args[0], 0o600); err != nil {
		return err
	}
	return newImageServer(args[1], args[2:]).Serve(listener)
}

func newImageServer(runtimeSocket string, preloaded []string) *http.Server {
	var protocols http.Protocols
	protocols.SetUnencryptedHTTP2(true)
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return (&net.Dialer{}).DialContext(ctx, "unix", runtimeSocket)
	}
	return &http.Server{Protocols: &protocols, Handler: imageService{
		runtime:   &http.Transport{Protocols: &protocols, DialContext: dial, DisableCompression: true},
		preloaded: append(slices.Clone(preloaded), protocol.AgentRepository),
	}}
}

// grpcReply has the framed messages, and the fields that end the call.
type grpcReply struct {
	body    []byte
	trailer http.Header
}

func (s imageService) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	reply, err := s.answer(r)
	if err != nil {
		const unavailable = "14"
		reply = grpcReply{trailer: http.Header{"Grpc-Status": {unavailable}, "Grpc-Message": {err.Error()}}}
	}
	w.Header().Set("Content-Type", "application/grpc")
	w.WriteHeader(http.StatusOK)
	_, _ = w.Write(reply.body) // The kubelet may have given up.
	for name, values := range reply.trailer {
		if strings.HasPrefix(name, "Grpc-") {
			w.Header()[http.TrailerPrefix+name] = values
		}
	}
}

func (s imageService) answer(r *http.Request) (grpcReply, error) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return grpcReply{}, err
	}
	spec := firstField(unframe(body))
	if r.URL.Path == pullImageMethod && s.isPreloaded(string(firstField(spec))) {
		status, err := s.call(r, imageStatusMethod, frame(spec))
		if id := firstField(firstField(unframe(status.body))); err == nil && id != nil {
			return grpcReply{body: frame(id), trailer: status.trailer}, nil
		}
	}
	return s.call(r, r.URL.Path, body)
}

func (s imageService) isPreloaded(name string) bool {
	repository := name[:max(0, strings.LastIndex(name, ":"))]
	// Pods may leave out Docker Hub's part of a name.
	names := []string{name, "docker.io/" + name, "docker.io/library/" + name, repository}
	return slices.ContainsFunc(names, func(name string) bool { return slices.Contains(s.preloaded, name) })
}

func (s imageService) call(from *http.Request, method string, body []byte) (grpcReply, error) {
	url := "http://localhost" + method
	request, err := http.NewRequestWithContext(from.Context(), http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return grpcReply{}, err
	}
	request.Header = from.Header.Clone()
	response, err := s.runtime.RoundTrip(request)
	if err != nil {
		return grpcReply{}, err
	}
	defer response.Body.Close()
	body, err = io.ReadAll(response.Body)
	if response.Header.Get("Grpc-Status") != "" {
		// A call that fails at once has only a header.
		return grpcReply{trailer: response.Header}, err
	}
	return grpcReply{body: body, trailer: response.Trailer}, err
}

// frameHeaderSize is that of gRPC's flag for compression, and the message's length.
const frameHeaderSize = 5

// frame returns a gRPC message with one field.
func frame(value []byte) []byte {
	message := encodeField(value)
	return append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...)
}

func unframe(body []byte) []byte { return body[min(frameHeaderSize, len(body)):] }

// These are protobuf's wire types. The CRI has no others.
const wireVarint, wireBytes = 0, 2

func encodeField(value []byte) []byte {
	message := binary.AppendUvarint([]byte{fieldNumber<<3 | wireBytes}, uint64(len(value)))
	return append(message, value...)
}

// firstField returns the value of field 1, which is a string or a message, or nil.
func firstField(message []byte) []byte {
	for rest := bytes.NewBuffer(message); ; {
		tag, tagErr := binary.ReadUvarint(rest)
		size, sizeErr := binary.ReadUvarint(rest)
		switch {
		case tagErr != nil || sizeErr != nil:
			return nil
		case tag&7 == wireVarint:
			continue
		case tag&7 != wireBytes || size > uint64(rest.Len()):
			return nil
		}
		if value := rest.Next(int(size)); tag>>3 == fieldNumber {
			return value
		}
	}
}
