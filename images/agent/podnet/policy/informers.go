//go:build linux

package policy

import (
	"errors"
	"fmt"
	"log"
	"maps"
	"net/netip"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/kindlike/kindlike/images/agent/cni"
	"github.com/kindlike/kindlike/images/agent/kubeapi"
	"github.com/kindlike/kindlike/images/agent/system"
)

// retryPeriod is short, because new pods may be waiting.
const retryPeriod = 250 * time.Millisecond

// informers keep the cache current.
type informers struct {
	api     *kubeapi.Client
	changed chan struct{}

	mu    sync.Mutex
	cache cache
}

// Enforce runs for ever. It calls safe once no pod can start outside the policies.
// A signal on verify has it check that its rules are still there.
func Enforce(api *kubeapi.Client, node string, subnets []netip.Prefix, verify <-chan struct{}, safe func()) {
	unlock, err := lockPolicyTables(0)
	if err != nil {
		log.Fatal(err)
	}
	defer unlock()
	inf := &informers{api: api, changed: make(chan struct{}, 1)}
	e := &enforcer{
		node: node, subnets: subnets, resultsDir: cni.ResultsDir, tables: policyTables(subnets), publish: inf.publisher(node),
	}
	go runInformer(inf, "/apis/networking.k8s.io/v1/networkpolicies", &inf.cache.policies)
	// Most clusters never have a policy, and then nodes need not watch every pod.
	startPodInformers := sync.OnceFunc(inf.startPodInformers)
	var retry <-chan time.Time
	var failures system.FailureLog
	for {
		select {
		case <-inf.changed:
		case <-retry:
		case <-verify:
			lost, err := e.restoreLostRules()
			failures.Note("checking the network policies' rules", err)
			if !lost && err == nil {
				continue
			}
		}
		inf.mu.Lock()
		cached := inf.cache
		inf.mu.Unlock()
		if len(cached.policies) > 0 {
			startPodInformers()
		}
		again, err := e.sync(cached, time.Now())
		failures.Note("enforcing network policies", err)
		if again || err != nil {
			retry = time.After(retryPeriod)
		}
		if err == nil && cached.policies != nil {
			safe()
		}
	}
}

func (inf *informers) startPodInformers() {
	go runInformer(inf, "/api/v1/pods", &inf.cache.pods)
	go runInformer(inf, "/api/v1/namespaces", &inf.cache.namespaces)
	go runInformer(inf, addressesPath, &inf.cache.addresses)
	if err := watchDir(cni.ResultsDir, inf.notify); err != nil {
		// A machine with many nodes may have used up its inotify instances.
		log.Printf("%v; polling instead", err)
		go func() {
			for range time.Tick(retryPeriod) {
				inf.notify()
			}
		}()
	}
}

func (inf *informers) notify() { system.Notify(inf.changed) }

// publisher returns a function that publishes addresses in the background. Of those that wait, the last counts.
func (inf *informers) publisher(node string) func(owners) {
	next := make(chan owners, 1)
	go func() {
		var failures system.FailureLog
		for o := range next {
			err := publishAddresses(inf.api, node, o)
			failures.Note("publishing the pods' addresses", err)
			if err != nil {
				time.Sleep(retryPeriod)
				inf.notify()
			}
		}
	}()
	return func(o owners) {
		select {
		case <-next:
		default:
		}
		next <- o
	}
}

// runInformer keeps one of the cache's lists current. It is in a steady order, so that equal caches give equal rules.
func runInformer[T kubeapi.Resource](inf *informers, path string, list *[]T) {
	set := func(items []T) {
		inf.mu.Lock()
		*list = items
		inf.mu.Unlock()
		inf.notify()
	}
	var failures system.FailureLog
	for {
		err := kubeapi.ListAndWatch(inf.api, path, func(all map[string]T) error {
			items := make([]T, 0, len(all))
			for _, uid := range slices.Sorted(maps.Keys(all)) {
				items = append(items, all[uid])
			}
			set(items)
			return nil
		})
		failures.Note("watching "+path, err)
		if path == addressesPath && errors.Is(err, kubeapi.ErrForbidden) {
			// A cluster that was made without the ConfigMap goes by the pods' statuses.
			set([]T{})
			time.Sleep(10 * retryPeriod)
		} else if err != nil {
			set(nil)
			time.Sleep(retryPeriod)
		}
	}
}

// watchDir calls changed after files in dir have been written or deleted.
func watchDir(dir string, changed func()) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	fd, err := syscall.InotifyInit1(syscall.IN_CLOEXEC | syscall.IN_NONBLOCK)
	if err != nil {
		return fmt.Errorf("watching %s: %w", dir, err)
	}
	events := os.NewFile(uintptr(fd), "inotify")
	const changes = syscall.IN_CLOSE_WRITE | syscall.IN_MOVED_TO | syscall.IN_DELETE
	if _, err := syscall.InotifyAddWatch(fd, dir, changes); err != nil {
		events.Close()
		return fmt.Errorf("watching %s: %w", dir, err)
	}
	go func() {
		buffer := make([]byte, 4096)
		for {
			if _, err := events.Read(buffer); err != nil {
				log.Fatalf("watching %s: %v", dir, err)
			}
			changed()
		}
	}()
	return nil
}
