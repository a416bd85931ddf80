//go:build e2e

package e2e

import (
	"path/filepath"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
)

const postgresImage = prefix + "/postgres:test"

// databaseTools installs Helm and PostgreSQL if they are missing, and returns their conda environment.
func databaseTools() string {
	GinkgoHelper()
	needPackages()
	host("../hack/setup.sh", "database")
	return must(filepath.EvalSymlinks(must(filepath.Abs("../bin/tools/database"))))
}

func buildPostgresImage(tools string) {
	GinkgoHelper()
	archive := filepath.Join(sharedTempDir(), "postgres.tar")
	host("sh", "testdata/postgres-image.sh", tools, archive)
	docker("import", "--change", "ENV PATH="+tools+"/bin:/bin", "--change", "ENV LD_LIBRARY_PATH="+tools+"/lib",
		archive, postgresImage)
	DeferCleanup(func() { docker("rmi", "--force", postgresImage) })
}

// shop is a cluster with a release of testdata/chart, which is named db, in the namespace shop.
type shop struct {
	testCluster
	tools string
}

func (s shop) helm(args ...string) string {
	GinkgoHelper()
	u := s.running(filepath.Join(s.tools, "bin", "helm")).
		with("HELM_CACHE_HOME="+s.dir, "HELM_CONFIG_HOME="+s.dir, "HELM_DATA_HOME="+s.dir)
	return u.mustRun(append(args, "--namespace=shop", "--kube-context=kind-"+s.name)...).line()
}

func (s shop) install(flags ...string) {
	GinkgoHelper()
	s.helm(append([]string{
		"upgrade", "db", must(filepath.Abs("testdata/chart")), "--install", "--create-namespace",
		"--set=image=" + postgresImage, "--wait", "--timeout=5m",
	}, flags...)...)
}

func (s shop) history() string {
	GinkgoHelper()
	return s.helm("history", "db", "--output=json")
}

func (s shop) sql(statement string) result {
	GinkgoHelper()
	return s.run("exec", s.name+"-control-plane", "--", "kubectl", "--namespace=shop", "exec", "db-0", "--",
		"psql", "--quiet", "--tuples-only", "--no-align", "--command", statement)
}

// awaitAnswer repeats a query until the database is up, and returns its first answer.
func (s shop) awaitAnswer(query string) string {
	GinkgoHelper()
	Eventually(s.sql).WithArguments("select 1").Should(HaveField("Status", 0))
	answer := s.sql(query)
	Expect(answer.Status).To(BeZero(), answer.Stderr)
	return answer.line()
}

var _ = Describe("A Helm release of PostgreSQL", Label("full", "snapshots"), Ordered, func() {
	var (
		original, clone shop
		history         string
	)
	expectAsSaved := func(s shop) {
		GinkgoHelper()
		Expect(s.history()).To(Equal(history))
		Expect(s.awaitAnswer("select count(*), sum(id) from orders")).To(Equal("1000|500500"))
		Expect(s.awaitAnswer("show max_connections")).To(Equal("20"))
	}
	BeforeAll(func() {
		tools := databaseTools()
		buildPostgresImage(tools)
		original = shop{testCluster{newUser(), clusterName("helm")}, tools}
		clone = shop{testCluster{newUser(), clusterName("helm-clone")}, tools}
		original.create(original.name)
		original.mustRun("load", "docker-image", postgresImage, "--name", original.name)
		original.install()
		original.awaitAnswer("create table orders as select generate_series(1, 1000) as id")
		history = original.history()
	})

	It("goes on working after a snapshot", func() {
		original.createSnapshot("shop")
		expectAsSaved(original)
	})

	It("has its rows and its history again after a reset", func() {
		original.awaitAnswer("drop table orders")
		original.install("--set=maxConnections=30")
		Expect(original.history()).NotTo(Equal(history))
		Expect(original.awaitAnswer("show max_connections")).To(Equal("30"))
		original.kubectl(original.name+"-control-plane", "", "delete", "namespace", "shop", "--timeout=3m")

		original.reset("--snapshot", "shop")
		expectAsSaved(original)
	})

	It("has them in a clone from the file, after the original is deleted, and can be upgraded there", func() {
		file := filepath.Join(clone.dir, "exported")
		original.mustRun("delete", "cluster", "--name", original.name)
		original.mustRun("export", "snapshot", "shop", file)
		clone.create(clone.name, "--from-snapshot", file)
		expectAsSaved(clone)

		clone.install("--set=maxConnections=40")
		Expect(clone.awaitAnswer("select count(*), current_setting('max_connections') from orders")).To(Equal("1000|40"))
	})
})
