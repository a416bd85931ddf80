//go:build linux

package apilb

import (
	"context"
	"errors"
	"fmt"
	"net"
	"testing"
)

func TestHostNameIsAnswered(t *testing.T) {
	serve := func(s nameServer) string {
		free, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		_ = free.Close()
		if err := s.listen(free.Addr().String()); err != nil {
			t.Fatal(err)
		}
		return free.Addr().String()
	}
	address := serve(nameServer{hosts: []string{"192.0.2.1", "2001:db8::1"}})
	for _, network := range []string{"udp", "tcp"} {
		dial := func(context.Context, string, string) (net.Conn, error) { return net.Dial(network, address) }
		resolver := net.Resolver{PreferGo: true, Dial: dial}
		for family, want := range map[string]string{"ip4": "[192.0.2.1]", "ip6": "[2001:db8::1]"} {
			if got, err := resolver.LookupIP(t.Context(), family, "Host.Kindlike.Internal."); fmt.Sprint(got) != want {
				t.Errorf("%s over %s: got %v, %v", family, network, got, err)
			}
		}
		_, err := resolver.LookupIP(t.Context(), "ip", "kindlike-image-cache.")
		if failed, _ := errors.AsType[*net.DNSError](err); failed == nil || !failed.IsNotFound {
			t.Errorf("an image cache that is down, over %s: got %v", network, err)
		}
		// With no upstream, any other name fails at once.
		query := []byte("\x12\x34\x01\x00\x00\x01\x00\x00\x00\x00\x00\x00\x05other\x00\x00\x01\x00\x01")
		answer, err := exchange(network, address, query)
		if err != nil || string(answer[:2]) != "\x12\x34" || answer[3]&0x0f != serverFailure {
			t.Errorf("another name over %s: got %q, %v", network, answer, err)
		}
	}
}

func TestOtherNamesGetTheUpstreamsAnswer(t *testing.T) {
	upstream, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer upstream.Close()
	const answer = "the upstream's own answer"
	go func() {
		if _, client, err := upstream.ReadFrom(make([]byte, 512)); err == nil {
			_, _ = upstream.WriteTo([]byte(answer), client)
		}
	}()
	// Its name runs past its end.
	query := append(make([]byte, dnsHeaderSize), 63, 'a')
	server := nameServer{upstreams: []string{upstream.LocalAddr().String()}}
	if got := server.answer("udp", query); string(got) != answer {
		t.Errorf("got %q", got)
	}
}
