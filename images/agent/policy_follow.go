//go:build linux

package main

import (
	"errors"
	"log"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"
)

// retryPeriod is short, because new pods may be waiting.
const retryPeriod = 250 * time.Millisecond

// worldWatcher keeps a world current.
type worldWatcher struct {
	api     *apiClient
	changed chan struct{}

	mu    sync.Mutex
	world world
}

// enforcePolicies runs for ever. It calls safe once no pod can start outside the policies.
// A signal on verify has it check that its rules are still there.
func enforcePolicies(api *apiClient, node string, subnets []netip.Prefix, verify <-chan struct{}, safe func()) {
	unlock, err := lockPolicyTables(0)
	if err != nil {
		log.Fatal(err)
	}
	defer unlock()
	w := &worldWatcher{api: api, changed: make(chan struct{}, 1)}
	e := &enforcer{node: node, subnets: subnets, resultsDir: cniResultsDir, tables: policyTables(subnets), publish: w.publisher(node)}
	go follow(w, "/apis/networking.k8s.io/v1/networkpolicies", &w.world.policies)
	// Most clusters never have a policy, and then nodes need not watch every pod.
	followTheRest := sync.OnceFunc(w.followTheRest)
	var retry <-chan time.Time
	var failures failureLog
	for {
		select {
		case <-w.changed:
		case <-retry:
		case <-verify:
			lost, err := e.restoreLostRules()
			failures.note("checking the network policies' rules", err)
			if !lost && err == nil {
				continue
			}
		}
		w.mu.Lock()
		now := w.world
		w.mu.Unlock()
		if len(now.policies) > 0 {
			followTheRest()
		}
		again, err := e.sync(now, time.Now())
		failures.note("enforcing network policies", err)
		if again || err != nil {
			retry = time.After(retryPeriod)
		}
		if err == nil && now.policies != nil {
			safe()
		}
	}
}

func (w *worldWatcher) followTheRest() {
	go follow(w, "/api/v1/pods", &w.world.pods)
	go follow(w, "/api/v1/namespaces", &w.world.namespaces)
	go follow(w, addressesPath, &w.world.addresses)
	if err := watchDir(cniResultsDir, w.notify); err != nil {
		// A machine with many nodes may have used up its inotify instances.
		log.Printf("%v; polling instead", err)
		go func() {
			for range time.Tick(retryPeriod) {
				w.notify()
			}
		}()
	}
}

func (w *worldWatcher) notify() { notify(w.changed) }

// notify never waits. A signal that is pending stands for this one too.
func notify(signals chan<- struct{}) {
	select {
	case signals <- struct{}{}:
	default:
	}
}

// publisher returns a function that publishes addresses in the background. Of those that wait, the last counts.
func (w *worldWatcher) publisher(node string) func(owners) {
	next := make(chan owners, 1)
	go func() {
		var failures failureLog
		for o := range next {
			err := publishAddresses(w.api, node, o)
			failures.note("publishing the pods' addresses", err)
			if err != nil {
				time.Sleep(retryPeriod)
				w.notify()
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

// follow keeps one of the world's lists current. It is in a steady order, so that equal worlds give equal rules.
func follow[T interface{ uid() string }](w *worldWatcher, path string, list *[]T) {
	set := func(items []T) {
		w.mu.Lock()
		*list = items
		w.mu.Unlock()
		w.notify()
	}
	var failures failureLog
	for {
		err := listAndWatch(w.api, path, func(all map[string]T) error {
			items := make([]T, 0, len(all))
			for _, uid := range slices.Sorted(maps.Keys(all)) {
				items = append(items, all[uid])
			}
			set(items)
			return nil
		})
		failures.note("following "+path, err)
		if path == addressesPath && errors.Is(err, errForbidden) {
			// A cluster that was made without the ConfigMap goes by the pods' statuses.
			set([]T{})
			time.Sleep(10 * retryPeriod)
		} else if err != nil {
			set(nil)
			time.Sleep(retryPeriod)
		}
	}
}

// failureLog logs a failure once, however often it repeats.
type failureLog struct{ last string }

func (l *failureLog) note(doing string, err error) {
	if err == nil {
		l.last = ""
	} else if err.Error() != l.last {
		l.last = err.Error()
		log.Printf("%s: %v", doing, err)
	}
}
