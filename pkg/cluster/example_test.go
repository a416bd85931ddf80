package cluster_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/kindlike/kindlike/pkg/cluster"
	"github.com/kindlike/kindlike/pkg/config"
)

// A cluster for a test, which stays out of the user's kubeconfig.
func Example() {
	ctx := context.Background()
	var manager cluster.Manager

	desired := &config.Cluster{Name: "demo", Nodes: []config.Node{{Role: config.ControlPlane}, {Role: config.Worker}}}
	if err := manager.Create(ctx, desired, cluster.CreateOptions{Kubeconfig: os.DevNull}); err != nil {
		log.Print(err)
		return
	}
	defer func() {
		if err := manager.Delete(ctx, "demo", cluster.DeleteOptions{}); err != nil {
			log.Print(err)
		}
	}()

	kubeconfig, err := manager.Kubeconfig(ctx, "demo", cluster.KubeconfigOptions{})
	if err != nil {
		log.Print(err)
		return
	}
	restConfig, err := clientcmd.RESTConfigFromKubeConfig(kubeconfig)
	if err != nil {
		log.Print(err)
		return
	}
	fmt.Println("The API is at", restConfig.Host)
}

// A config is checked before the engine is touched.
func ExampleManager_Create_invalid() {
	var manager cluster.Manager
	onlyWorker := &config.Cluster{Nodes: []config.Node{{Role: config.Worker}}}
	err := manager.Create(context.Background(), onlyWorker, cluster.CreateOptions{})
	fmt.Println(err)
	// Output: nodes: has no control plane; add a node with 'role: control-plane'
}
