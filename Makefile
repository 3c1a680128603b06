VERSION   ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
DIST      := dist
PKG       ?= ./...
ARGS      ?=

CACHE        := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/oncesink
LINT_VERSION := v2.15.0
LINT         := $(CACHE)/golangci-lint-$(LINT_VERSION)/golangci-lint

RELEASE := CGO_ENABLED=0 go build -trimpath -ldflags '-s -w -X main.version=$(VERSION)'
SHA256  := $(if $(shell command -v sha256sum),sha256sum,shasum -a 256)
# Each package starts its own servers, so only two run at a time.
TEST    := go test -race -p 2 -timeout 30m

.PHONY: build demo test test-kafka chaos bench bench-peers lint dist clean help c-compiler

build: ## Build bin/oncesink
	$(RELEASE) -o bin/oncesink ./cmd/oncesink

demo: ## Load a stream with duplicates through a crash and a replay, on throwaway servers
	go run ./test/demo $(ARGS)

test: c-compiler ## Run the tests on real Postgres and Redis (PKG=./sink/... narrows them)
	$(TEST) $(PKG) $(ARGS)

# The kafka build tag marks tests that install more than Postgres and Redis: Java, Helm, Prometheus.
test-kafka: c-compiler ## Run the end-to-end tests on Apache Kafka, with both group protocols
	ONCESINK_TEST_KAFKA=apache ONCESINK_TEST_PROTOCOL=classic $(TEST) -count=1 -tags kafka ./test/e2e/... $(ARGS)
	ONCESINK_TEST_KAFKA=apache ONCESINK_TEST_PROTOCOL=consumer $(TEST) -count=1 ./test/e2e/... $(ARGS)
	ONCESINK_TEST_POSTGRES=newest $(TEST) -count=1 ./sink/... ./test/connections/... $(ARGS)
	$(TEST) -count=1 -p 1 -tags kafka ./test/testservers/... ./test/connections/... ./deploy/... $(ARGS)

chaos: ## Run the fault suite (ARGS=-help lists its flags)
	go run ./test/chaos $(ARGS)

bench: ## Measure oncesink beside a bare COPY
	go run ./test/bench $(ARGS)

bench-peers: ## Measure oncesink beside other sinks
	go run ./test/bench peers $(ARGS)

lint: $(LINT) ## Lint the code and the tests (PKG=./sink/... narrows it)
	$(LINT) run $(PKG)

$(LINT):
	@echo "Installing golangci-lint $(LINT_VERSION) into $(@D)"
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)

dist: ## Build static release archives and their checksums in dist/
	rm -rf $(DIST)
	set -e; for platform in $(PLATFORMS); do \
		os=$${platform%/*} arch=$${platform#*/}; name=oncesink_$(VERSION)_$${os}_$$arch; \
		GOOS=$$os GOARCH=$$arch $(RELEASE) -o $(DIST)/$$name/oncesink ./cmd/oncesink; \
		cp -R LICENSE README.md CHANGELOG.md docs examples deploy/systemd/oncesink.service $(DIST)/$$name; \
		tar -C $(DIST) -czf $(DIST)/$$name.tar.gz $$name; \
		rm -r $(DIST)/$$name; \
	done
	cd $(DIST) && $(SHA256) *.tar.gz > checksums.txt

clean: ## Remove what build and dist made
	rm -rf bin dist

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "%-12s %s\n", $$1, $$2 }' Makefile

c-compiler:
	@[ "$$(go env GOOS)" = darwin ] || [ "$$(go env CGO_ENABLED)" = 1 ] || \
		{ echo "The race detector needs cgo: install gcc or clang, and leave CGO_ENABLED unset." >&2; exit 1; }
