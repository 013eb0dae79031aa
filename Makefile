TOOLS := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/kpmigrate
export PATH := $(TOOLS)/go/bin:$(PATH):$(TOOLS)/lint/bin:/usr/sbin:/sbin
# Through a shell, since make looks for a bare command on the PATH that it started with.
GO := env go

CLUSTER := ./testenv/e2e
MIXED := TestMatrix/ipv6,debian12,debian11,flatcar/ssh/nftables
FUZZTIME ?= 15s
TAGS := e2e,chaos,bench,calico
RACE := CGO_ENABLED=1 CC=cc $(GO) test -timeout 20m -race
# These run the whole tool thousands of times, which would take the race detector an hour. It gets the tests in which
# nodes work side by side, or a terminal is drawn meanwhile.
WHOLE := ./internal/cli ./testenv/scenario
CONCURRENT := StagedDuring|ManyNodesWait|OneZone|EachNodeGetsOnePod|OneCommandSwitches|FailureOnTheSecondNode|Interrupt|CtrlC|LiveProgress|Pause$$

.PHONY: build demo test mixed lint e2e chaos calico fuzz bench dist image

build: ## bin/kpmigrate
	@sh scripts/setup.sh go
	$(GO) build -o bin/ ./cmd/kpmigrate

demo: build ## a tour on a local cluster
	$(GO) run ./cmd/demo

# The cluster's tests measure time, so they get the machine to themselves.
test: ## the tests without a build tag
	@sh scripts/setup.sh test
	$(RACE) $$(go list ./... | grep -vxF "$$(go list $(WHOLE) $(CLUSTER))")
	$(RACE) -run '$(CONCURRENT)' $(WHOLE)
	$(GO) test -timeout 30m -skip '$(CONCURRENT)' $(WHOLE)
	$(GO) test -timeout 45m -count 1 -v $(CLUSTER)

mixed: ## a change of mode and its rollback on Debian 12, Debian 11 and a host like Flatcar, over IPv6
	@sh scripts/setup.sh test
	@mkdir -p bin
	$(GO) test -timeout 20m -count 1 -v -tags e2e -run '$(MIXED)' $(CLUSTER) | tee bin/mixed.log
	@# go test succeeds when its pattern matches nothing, and the pipe hides its status.
	@grep -qF -- '--- PASS: $(MIXED) ' bin/mixed.log && grep -q '^ok' bin/mixed.log

# The linter's cache holds paths, so each checkout has its own: results from one that is gone would fail this one.
lint: ## go vet, golangci-lint, shellcheck and govulncheck
	@sh scripts/setup.sh lint
	$(GO) vet -tags $(TAGS) ./...
	GOLANGCI_LINT_CACHE="$(CURDIR)/bin/.lint" $(TOOLS)/lint/bin/golangci-lint run --timeout 20m ./...
	shellcheck -S warning $$(git ls-files '*.sh') .ci/run
	sh scripts/vulncheck.sh

e2e: ## upgrades, old versions, the guest kernel, packages and the full comparisons with Ansible
	@sh scripts/setup.sh test
	$(GO) test -timeout 6h -count 1 -p 1 -v -tags e2e ./...

chaos: ## kills and faults on the real cluster, and many more random stories in memory
	@sh scripts/setup.sh test
	$(GO) test -timeout 2h ./testenv/scenario -run 'AtEveryWrite|WhatAlwaysHolds|AdviceLeadsOut' -kill-all -seeds 1000
	$(GO) test -timeout 2h -count 1 -v -tags chaos $(CLUSTER)

calico: ## the move to real Calico, whose programs are in the folder TESTENV_CALICO
	@sh scripts/setup.sh test
	$(GO) test -timeout 1h -count 1 -v -tags calico -run RealCalico $(CLUSTER)

fuzz: ## every fuzz target, for FUZZTIME each
	@sh scripts/setup.sh go
	sh scripts/fuzz.sh $(FUZZTIME)

bench: ## the figures in docs/
	@sh scripts/setup.sh bench
	$(GO) test -timeout 3h -p 1 -tags bench -run '^$$' -bench . -benchtime 1x ./...

dist: ## release binaries, a .deb and an .rpm in dist/
	@sh scripts/setup.sh go
	packaging/dist.sh

image: ## the image for `kpmigrate cronjob`, as an archive in dist/
	@sh scripts/setup.sh go
	packaging/image.sh
