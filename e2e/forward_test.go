//go:build e2e

package e2e

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
)

// namedPods answer with their own names.
const namedPods = `
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  serviceName: db
  replicas: 2
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: server
        image: ` + busybox + `
        command: [sh, -c, "printf $HOSTNAME >/tmp/words; exec httpd -f -p 8000 -h /tmp"]
        ports: [{name: http, containerPort: 8000}]
---
apiVersion: v1
kind: Service
metadata: {name: db}
spec: {clusterIP: None, selector: {app: db}, ports: [{port: 5432, targetPort: http}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchExpressions: [{key: app, operator: In, values: [web]}]}
  template:
    metadata: {labels: {app: web}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: server
        image: ` + busybox + `
        command: [sh, -c, "printf $HOSTNAME >/tmp/words; exec httpd -f -p 8000 -h /tmp"]
`

var _ = Describe("Forwards to pods", Label("full", "production"), Ordered, func() {
	var (
		c                         testCluster
		controlPlane              string
		headless, single, web, ss string
	)
	expectAll := func() {
		GinkgoHelper()
		Eventually(wordsAt(web)).Should(HavePrefix("web-"))
		Eventually(wordsAt(single)).MustPassRepeatedly(4).Should(Equal("db-1"))
		for _, address := range []string{headless, ss} {
			Eventually(wordsAt(address)).Should(Equal("db-0"))
			Eventually(wordsAt(address)).Should(Equal("db-1"))
		}
	}
	BeforeAll(func() {
		name := clusterName("pods")
		c, controlPlane = testCluster{newUser().with("KIND_CLUSTER_NAME=" + name), name}, name+"-control-plane"
		c.apply(c.configWith("{schedulable: true}", aWorker) + "manifests: [" + c.write("pods.yaml", namedPods) + "]")
		c.kubectl(controlPlane, "", "rollout", "status", "statefulset/db")
	})

	It("reach a headless Service, a pod and workloads", func() {
		headless = c.mustRun("forward", "add", "0", "svc/db").line()
		single = c.mustRun("forward", "add", "0", "pod/db-1:http").line()
		web = c.mustRun("forward", "add", "0", "deploy/web:8000").line()
		ss = c.mustRun("forward", "add", "0", "sts/db").line()
		expectAll()
		Expect(c.mustRun("forward", "list").Stdout).To(
			containAll("svc/db:5432 in", "pod/db-1:8000 in", "deployment/web:8000 in", "statefulset/db:8000 in"))
		Expect(c.mustFail("forward", "add", "0", "deploy/web")).To(ContainSubstring("declares no ports"))
		Expect(c.mustFail("forward", "add", "0", "ds/web:80")).To(ContainSubstring(`no daemonset "web"`))
		expectDNSOverUDPAt(c.mustRun("forward", "add", "0/udp", "deploy/coredns:53", "--namespace", "kube-system").line())
	})

	It("follow the pods that a reset replaces", func() {
		old := must(wordsAt(web)())
		c.mustRun("reset", "cluster")
		Eventually(wordsAt(web)).Should(And(HavePrefix("web-"), Not(Equal(old))))
		expectAll()
	})

	It("come back after a stop", func() {
		c.mustRun("stop", "cluster")
		c.mustRun("start", "cluster")
		expectAll()
	})
})
