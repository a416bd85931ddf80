//go:build linux

package main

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
)

// The methods and field numbers of the CRI's ImageService.
const (
	pullImageMethod   = "/runtime.v1.ImageService/PullImage"
	imageStatusMethod = "/runtime.v1.ImageService/ImageStatus"
	// imageField is the image in both requests, and in both responses.
	imageField = 1
	// nameField is in an ImageSpec, and idField in an Image.
	nameField, idField = 1, 1
)

// agentRepository has the network pod's image, which no registry has.
const agentRepository = "kindlike.invalid/agent"

// imageService stands between the kubelet and containerd where admission makes every pod pull its images.
// It answers a pull of one of the cluster's own images with the node's copy, and passes all else on.
type imageService struct {
	runtime http.RoundTripper
	// preloaded has full names. One without a tag stands for all its tags.
	preloaded []string
}

func serveImages(args []string) error {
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
		preloaded: append(slices.Clone(preloaded), agentRepository),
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
	spec := firstField(unframe(body), imageField)
	if r.URL.Path == pullImageMethod && s.isPreloaded(string(firstField(spec, nameField))) {
		status, err := s.call(r, imageStatusMethod, frame(imageField, spec))
		if id := firstField(firstField(unframe(status.body), imageField), idField); err == nil && id != nil {
			return grpcReply{body: frame(imageField, id), trailer: status.trailer}, nil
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
	request, err := http.NewRequestWithContext(from.Context(), http.MethodPost, "http://localhost"+method, bytes.NewReader(body))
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
func frame(number uint64, value []byte) []byte {
	message := appendField(nil, number, value)
	return append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...)
}

func unframe(body []byte) []byte { return body[min(frameHeaderSize, len(body)):] }

// These are protobuf's wire types. The CRI has no others.
const wireVarint, wireBytes = 0, 2

func appendField(message []byte, number uint64, value []byte) []byte {
	message = binary.AppendUvarint(message, number<<3|wireBytes)
	return append(binary.AppendUvarint(message, uint64(len(value))), value...)
}

// firstField returns the value of a field that is a string or a message, or nil.
func firstField(message []byte, number uint64) []byte { //nolint:unparam // The CRI happens to give these fields one number.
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
		if value := rest.Next(int(size)); tag>>3 == number {
			return value
		}
	}
}
