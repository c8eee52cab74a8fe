# Static binaries, and one set of flags so that everything shares Go's build cache.
export CGO_ENABLED := 0

GEN := go tool -modfile=tools/gen/go.mod controller-gen

.PHONY: build demo demo-node playground test test-vm test-interop bench setup generate lint fuzz soak

build: ## bin/tec and bin/tec-agent
	go build -ldflags '-s -w' -o bin/ ./cmd/...

setup: ## Find or install the real parts that the demo and the tests run on
	@hack/setup.sh >/dev/null

demo: setup ## Run the whole flow on this machine; KEEP=1 stays up
	@echo "Building; the first time takes a few minutes." >&2
	@go build -ldflags '-s -w' -o bin/ ./cmd/... ./test/demo
	@bin/demo $(if $(filter-out 0,$(KEEP)),--keep)

demo-node: setup ## Take the reference node through its life under QEMU
	@echo "Building; the first time takes a few minutes." >&2
	@go build -ldflags '-s -w' -o bin/ ./cmd/... ./test/demo
	@bin/demo --node

playground: setup ## A shell with a control plane and a registry of its own, for the tutorial
	@go build -ldflags '-s -w' -o bin/ ./cmd/... ./test/demo
	@bin/demo --shell

test: setup ## Run the tests
	go test -timeout 20m ./...

test-vm: setup ## Boot real firmware under QEMU; BOOTS=PATTERN picks some of the boots
	go test -tags vm -count=1 -v -timeout 90m -run '$(BOOTS)' ./test/vm

test-interop: ## Test against kbs, trustee-attester and clevis-pin-trustee in the directory PEER_BIN
	go test -tags interop -count=1 -v -timeout 30m ./test/interop

bench: setup ## Measure speed, memory and API requests; Trustee too, if PEER_BIN has kbs
	go test -tags bench -count=1 -timeout 60m -run '^$$' -bench '$(or $(BENCH),.)' -benchtime 1x ./test/bench $(BENCH_FLAGS)

generate: ## Rewrite the generated files
	$(GEN) object crd paths=./api/... output:crd:dir=internal/install/manifests/crds
	go run ./hack/deploy
	go run ./hack/gendocs

# The linter's cache is keyed by content but holds paths, so checkouts cannot share one.
lint:
	go vet -tags vm,interop,cluster,bench ./...
	lint=$$(hack/setup.sh lint) && GOLANGCI_LINT_CACHE='$(CURDIR)/.cache/lint' "$$lint" run ./...

FUZZTIME ?= 10s
FUZZJOBS ?= 2
# -fuzzminimizetime: by default Go spends up to a minute on shrinking each new input, which with large seeds leaves no time to fuzz.
# GOMAXPROCS: with more threads, Go 1.26 can take the end of FUZZTIME for a failure (go.dev/issue/75804).
fuzz: setup ## Run each fuzz target for FUZZTIME, FUZZJOBS at a time
	@grep -rEo --include='*_test.go' '^func Fuzz\w+' . | sed 's|/[^/]*:func | |' | xargs -L1 -P $(FUZZJOBS) \
		sh -c 'said=$$(GOMAXPROCS=1 go test $$0 -run "^$$" -fuzz "^$$1$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 20x -parallel 1 2>&1) || { echo "$$said"; exit 1; }; \
			echo "ok $$0 $$1, $$(echo "$$said" | grep -o "execs: [0-9]*" | tail -1)"'

SEQUENCES ?= 1800
ROLLBACKS ?= 200
SEED ?= 1
soak: setup ## Run the model test on SEQUENCES sequences, and ROLLBACKS more that put etcd back, from SEED
	GOGC=400 go test ./test/e2e/model -count=1 -v -timeout 6h -sequences $(SEQUENCES) -rollbacks $(ROLLBACKS) -seed $(SEED)

ARCHES ?= amd64 arm64
DIST ?= dist
RELEASE_FLAGS ?= -trimpath
RELEASE = go run ./hack/release -dir '$(DIST)'
.PHONY: cross image node-image dist test-bundle test-cluster

cross:
	for arch in $(ARCHES); do \
		GOOS=linux GOARCH=$$arch go build $(RELEASE_FLAGS) -ldflags '-s -w' -o '$(DIST)'/linux-$$arch/ ./cmd/... || exit; \
	done

image: cross ## dist/image.tar, an OCI archive for ARCHES; IMAGE=REFERENCE pushes it too
	$(RELEASE) -push '$(IMAGE)' $(ARCHES)

node-image: ## The reference node's disk and OCI image, in dist/node; IMAGE=REFERENCE pushes that too
	go build -ldflags '-s -w' -o '$(DIST)/node/' ./cmd/tec-agent
	kubelet=$$(hack/setup.sh image) && node/build.sh '$(DIST)/node' '$(DIST)/node/tec-agent' "$$kubelet"
	go run ./hack/release -dir '$(DIST)/node' -tree '$(DIST)/node/system/image' -push '$(IMAGE)' amd64

dist: cross ## An archive for each of ARCHES, and their checksums
	$(RELEASE) -archives $(ARCHES)

test-bundle: ## Run operator-framework's validators on the OLM bundle
	go test -C tools/olm -count=1 .

test-cluster: ## Install on a node of its own, as root; or on the cluster in KUBECONFIG, given REGISTRY
	REGISTRY='$(if $(filter command line,$(origin REGISTRY)),$(REGISTRY))' test/cluster/run.sh -test.run '$(RUN)'
