package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/cert"
)

// prepareFloor copies the node image's own etcd and kube-apiserver to this machine, and makes their keys.
func (b *bench) prepareFloor(ctx context.Context) error {
	paths, err := inImage(ctx, b.image, `find / -xdev -type f -size +1M \( -name etcd -o -name kube-apiserver \)`)
	if err != nil {
		return err
	}
	id, err := output(ctx, "docker", "create", "--network=none", b.image)
	if err != nil {
		return err
	}
	for path := range strings.FieldsSeq(paths) {
		err = errors.Join(err, do(ctx, "docker", "cp", id+":"+path, b.dir))
	}
	if err := errors.Join(err, do(ctx, "docker", "rm", "--volumes", id)); err != nil {
		return err
	}
	// Both keys are RSA-2048. The second certificate is not used.
	certificate, servingKey, servingErr := cert.GenerateSelfSignedCertKey("localhost", nil, nil)
	_, accountsKey, err := cert.GenerateSelfSignedCertKey("accounts", nil, nil)
	write := func(file string, data []byte) error { return os.WriteFile(filepath.Join(b.dir, file), data, 0o600) }
	return errors.Join(err, servingErr,
		write("accounts.key", accountsKey), write("apiserver.crt", certificate), write("apiserver.key", servingKey))
}

// measureFloor times etcd and kube-apiserver from nothing until /readyz passes.
func (b *bench) measureFloor(ctx context.Context) error {
	ports, err := freePorts(3)
	if err != nil {
		return err
	}
	data, err := os.MkdirTemp(b.dir, "floor")
	if err != nil {
		return err
	}
	defer os.RemoveAll(data)
	etcd, etcdPeer := "127.0.0.1:"+ports[0], "http://127.0.0.1:"+ports[1]
	key := filepath.Join(b.dir, "accounts.key")

	began := time.Now()
	stopEtcd, err := b.serve(ctx, func() bool {
		// Started sooner, the API server would back off for a second, and flatter everything that is measured against it.
		conn, err := net.Dial("tcp", etcd)
		return err == nil && conn.Close() == nil
	}, "etcd", "--data-dir="+filepath.Join(data, "etcd"),
		"--listen-client-urls=http://"+etcd, "--advertise-client-urls=http://"+etcd,
		"--listen-peer-urls="+etcdPeer, "--initial-advertise-peer-urls="+etcdPeer, "--initial-cluster=default="+etcdPeer)
	if err != nil {
		return err
	}
	defer stopEtcd()
	// The server is our own, on loopback, and its certificate is self-signed.
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}
	stopAPI, err := b.serve(ctx, func() bool {
		response, err := client.Get("https://127.0.0.1:" + ports[2] + "/readyz")
		return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
	}, "kube-apiserver", "--etcd-servers=http://"+etcd, "--cert-dir="+b.dir, "--secure-port="+ports[2],
		"--authorization-mode=Node,RBAC", "--bind-address=127.0.0.1", "--advertise-address=127.0.0.1",
		"--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/16", "--service-account-key-file="+key,
		"--service-account-signing-key-file="+key, "--service-account-issuer=https://kubernetes.default.svc")
	if err != nil {
		return err
	}
	b.results.addTime(floor, ours, time.Since(began))
	stopAPI()
	return nil
}

// serve starts a binary, and returns once it is up.
func (b *bench) serve(ctx context.Context, up func() bool, binary string, args ...string) (stop func(), err error) {
	var printed strings.Builder
	command := exec.Command(filepath.Join(b.dir, binary), args...)
	command.Stderr = &printed
	if err := command.Start(); err != nil {
		return nil, err
	}
	stop = func() {
		_ = command.Process.Kill()
		_ = command.Wait()
	}
	isUp := func(context.Context) (bool, error) { return up(), nil }
	if err := wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, time.Minute, true, isUp); err != nil {
		stop()
		return nil, fmt.Errorf("%s did not come up: %w\n%s", binary, err, &printed)
	}
	return stop, nil
}

func freePorts(count int) (ports []string, err error) {
	for range count {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer listener.Close()
		ports = append(ports, fmt.Sprint(listener.Addr().(*net.TCPAddr).Port))
	}
	return ports, nil
}
