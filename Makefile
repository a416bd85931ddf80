# "make up" and "make test" set a fresh Debian or Ubuntu machine up by themselves.

GO ?= go
# kindlike is static. One setting for building, vetting and testing lets them share compiled packages.
export CGO_ENABLED := 0
GINKGO_FLAGS ?=
E2E := $(GO) test ./e2e -tags e2e -count 1 -v -ginkgo.v $(GINKGO_FLAGS)

.PHONY: build install setup setup-engine up test test-full test-vm test-vm-network bench lint unit lifecycles fuzz cross e2e e2e-full agent-modules schema site release clean
.NOTPARALLEL:

build:
	$(GO) run ./pkg/internal/artifact/agent/prebuild
	$(GO) build -ldflags '-s -w' -o bin/kindlike .

PREFIX ?= /usr/local
install:
	install -d $(PREFIX)/bin
	install bin/kindlike $(PREFIX)/bin/kindlike

setup:
	hack/setup.sh

setup-engine:
	hack/setup.sh engine

up: setup-engine build
	hack/up.sh

test: setup lint unit e2e

# Adds fuzzing beyond the seeds, a macOS build, every Kubernetes version, and the slow specs.
test-full: setup lint unit lifecycles fuzz cross e2e-full

# The pod network, and one node on cgroup v2 and a stock kernel, in a QEMU guest.
test-vm: setup build
	hack/vm/test.sh

# Only the pod network and faults, between network namespaces on that kernel's WireGuard and netem.
test-vm-network: setup
	hack/vm/test.sh network

BENCH_FLAGS ?=
bench: setup build
	$(GO) run ./hack/bench $(BENCH_FLAGS)

lint:
	hack/lint.sh

# The race detector would sleep for a second at the end of each package. lint has run vet. Some packages mostly wait, so three run at once.
unit:
	CGO_ENABLED=1 GORACE=atexit_sleep_ms=0 $(GO) test -race -vet=off -p 3 ./...

lifecycles:
	$(GO) test ./pkg/internal/lifecycle -timeout 30m -thorough -seeds 1000

FUZZ_TIME ?= 10000x
fuzz:
	$(GO) test ./pkg/config -run '^$$' -fuzz FuzzParse -fuzztime $(FUZZ_TIME)
	$(GO) test ./pkg/cluster -run '^$$' -fuzz FuzzPlan -fuzztime $(FUZZ_TIME)
	for target in Merge Operations TOML; do $(GO) test ./pkg/internal/input/patch -run '^$$' -fuzz "Fuzz$$target" -fuzztime $(FUZZ_TIME) || exit; done
	$(GO) test ./pkg/internal/node/imageload -run '^$$' -fuzz FuzzReadArchive -fuzzminimizetime 1x -fuzztime $(FUZZ_TIME)

# Gives the agent, which is compiled by itself, the versions that go.mod has.
agent-modules:
	dir=$$(mktemp -d) && cp -R go.mod go.sum images/agent/. "$$dir" && find "$$dir" -name '*_test.go' -delete && \
		(cd "$$dir" && $(GO) mod edit -module github.com/kindlike/kindlike/images/agent && $(GO) mod tidy) && \
		cp "$$dir/go.mod" images/agent/agent.mod && cp "$$dir/go.sum" images/agent/agent.sum && rm -r "$$dir"

schema:
	$(GO) test ./pkg/config -run TestSchema -update

site: schema
	$(GO) test ./cmd -run TestReference -update
	$(GO) run ./hack/site

release: build
	hack/release.sh

# The result is thrown away, so it need not be optimised.
cross:
	GOOS=darwin GOARCH=arm64 $(GO) build -gcflags 'all=-N -l -dwarf=false' -ldflags '-s -w' -o /dev/null .

e2e: build
	$(E2E) -timeout 80m -ginkgo.timeout 80m -ginkgo.label-filter '!full'

e2e-full: build
	$(E2E) -timeout 4h -ginkgo.timeout 4h

clean:
	rm -rf bin .vm images/prebuilt/*.gz
