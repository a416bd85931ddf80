package k0s

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/netip"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/kindlike/kindlike/pkg/internal/artifact/bundle"
	"github.com/kindlike/kindlike/pkg/internal/artifact/embedded"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/distro/jointoken"
	"github.com/kindlike/kindlike/pkg/internal/distro/singlebinary"
	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/containerdconfig"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
)

// tokenLifetime is short, because a controller's token can fetch the cluster's keys.
const tokenLifetime = 10 * time.Minute

// Install has k0s itself check the config, before any node has joined.
func (r *rendering) Install(ctx context.Context, member distro.Member) error {
	if r.layout.OwnContainerd {
		// k0s leaves a config alone that it did not write, so registries and patches hold as with the node's containerd.
		link := tarstream.File{Path: containerdPath, Link: containerdconfig.Path}
		if err := node.WriteFiles(ctx, member, link); err != nil {
			return err
		}
	}
	args := []string{r.dataDir}
	if member.ControlPlane() {
		if err := r.Rewrite(ctx, member); err != nil {
			return err
		}
		for _, role := range []bundle.Role{bundle.APIServer, bundle.ControllerManager, bundle.Scheduler, bundle.Etcd} {
			args = append(args, string(role), member.Images[role])
		}
	}
	if member.Binaries.EmbedsComponents {
		return nil
	}
	_, err := node.Script(ctx, member, string(embedded.Read("distro/k0s-binaries.sh")), args...)
	return err
}

// Start gives each member a token of its own, and revokes it whatever comes of the join.
// The file stays, because k0s does not start without it.
func (r *rendering) Start(
	ctx context.Context, member distro.Member, via *distro.Member, run singlebinary.RunService,
) (err error) {
	if via == nil {
		if err := node.WriteFiles(ctx, member, r.PKI.Files...); err != nil {
			return err
		}
		return run(ctx, r.arguments(member)...)
	}
	primary := r.facts.Services[0]
	user, server := "kubelet-bootstrap", r.EndpointIn(primary)
	usages := map[string]string{"usage-bootstrap-authentication": "true"}
	if member.ControlPlane() {
		address := via.Addresses.For(primary)
		// A new controller votes in etcd at once, so one that cannot finish would cost the quorum.
		if err := singlebinary.AwaitPorts(ctx, member, address, r.Timeout, r.layout.APIPort, r.joinPort); err != nil {
			return err
		}
		if err := awaitReconciled(ctx, via.API); err != nil {
			return err
		}
		user, server = "controller-bootstrap", netip.AddrPortFrom(address, uint16(r.joinPort)).String()
		usages = map[string]string{"usage-bootstrap-controller-join": "true", "usage-controller-join": "true"}
	}
	token := jointoken.New()
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), max(r.Timeout/10, 15*time.Second))
		defer cancel()
		if failure := token.Revoke(ctx, via.API); failure != nil {
			err = errors.Join(err,
				fmt.Errorf("the node's join token could not be revoked, and expires within %v: %w", tokenLifetime, failure))
		}
	}()
	encoded, err := r.encode(token, user, server)
	if err == nil {
		err = token.Issue(ctx, via.API, tokenLifetime, usages)
	}
	if err == nil {
		err = node.WriteFiles(ctx, member, distro.Private(tokenPath, encoded))
	}
	if err != nil {
		return err
	}
	return run(ctx, append(r.arguments(member), "--token-file="+tokenPath)...)
}

// awaitReconciled returns when the first controller has written its manifests, after which it starts the controller
// manager. It tries CoreDNS's only once, and a second member's join interrupts etcd for some seconds.
func awaitReconciled(ctx context.Context, api *kube.Client) error {
	return kube.Retry(ctx, func() error {
		if _, err := api.ServiceAccounts(metav1.NamespaceDefault).Get(ctx, "default", metav1.GetOptions{}); err != nil {
			return fmt.Errorf("the first controller has not finished starting: %w", err)
		}
		return nil
	})
}

// encode makes what "k0s token create" would, but with a server of our choosing. The user's name tells k0s the role.
func (r *rendering) encode(token jointoken.Token, user, server string) ([]byte, error) {
	const name = "k0s"
	entry := clientcmdapi.Context{Cluster: name, AuthInfo: user}
	kubeconfig, err := r.PKI.Kubeconfig(server, name, entry, clientcmdapi.AuthInfo{Token: token.Reveal()})
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	_, writeErr := packer.Write(kubeconfig)
	err = errors.Join(err, writeErr, packer.Close())
	return base64.StdEncoding.AppendEncode(nil, packed.Bytes()), err
}
