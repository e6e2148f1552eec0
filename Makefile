TARGET := $(or $(CARGO_TARGET_DIR),target)
FRONT := haproxy
FAULTS := 10
NODES := 3
SEED := 1
RATE := $(if $(LEBRE_BIN),400,100)
ROUNDS := 6
INTERVAL_MS := 10
WORKLOADS := unbatched unbatched-safe lockstep many-lockstep spread steady ping \
	small work safe safe-16k safe-fanout fanout topic topic-keys headers crowd batched-spread large fill
BENCH_ROUNDS := 3
BENCH_SECONDS := 4
LOAD = $(WORKLOADS) --rounds $(BENCH_ROUNDS) --seconds $(BENCH_SECONDS) $(ARGS)
PERF := $(TARGET)/release/lebre-perf
BESIDE_RABBITMQ := scripts/beside-rabbitmq $(TARGET)/release
BROKERS := lebre=amqp://127.0.0.1:5680 rabbitmq=amqp://127.0.0.1:5681
BOTH := $(addprefix --broker ,$(BROKERS))
PYTHON := $(TARGET)/python/bin/python
PYTHON_READY := $(TARGET)/python/ready
REDIS := $(TARGET)/redis/redis-server
HARNESS := $(TARGET)/debug/lebre-faults
DEBUG_BIN := LEBRE_BIN=$(abspath $(TARGET))/debug/lebre
SCRIPTS := .ci/run conformance/three-nodes conformance/against-cluster $(wildcard scripts/*) \
	$(filter-out %/support,$(wildcard conformance/clients/*)) \
	perf/tests/fake-lavinmq $(wildcard examples/*/demo) examples/stage.sh conformance/faults/planted/run packaging/debian/postinst packaging/debian/prerm packaging/debian/postrm \
	conformance/clients/support/common.sh conformance/clients/support/spring/serve

.PHONY: test-cluster test-cluster-clients bench-cluster
.PHONY: test-replicate bench-replicate
.PHONY: test-peers compare bench-neighbours bench-scale bench-perf-test
.PHONY: test-console console-tour bench-console browser
.PHONY: test-faults test-overload test-soak test-flow flow-demo bench-flow bench-replicas fuzz deb test-planted-bug bench-pauses
.PHONY: run cluster test test-clients test-rabbitmq test-differential lint bench debug release setup

run: release
	$(TARGET)/release/lebre serve $(ARGS)

cluster: release
	scripts/cluster $(TARGET)/release/lebre lebre-cluster-data $(ARGS)

flow-demo: release
	for demo in flow booking fire; do examples/$$demo/demo $(TARGET)/release/lebre || exit; done

# The black-box tests mostly wait on timeouts, so they run wider than the machine is.
test: setup
	cargo test --locked --workspace -- --test-threads=8

test-clients: debug
	conformance/clients/run $(TARGET)/debug/lebre $(SUITES)

test-console: debug browser
	$(DEBUG_BIN) npm --prefix mgmt-ui test

# A screenshot of every page under traffic, in both themes and at a phone's width.
console-tour: debug browser
	$(DEBUG_BIN) node mgmt-ui/tests/tour.js $(TARGET)/console-tour

bench-console: release browser
	LEBRE_BIN=$(abspath $(TARGET))/release/lebre node mgmt-ui/tests/timing.js

browser: mgmt-ui/node_modules
	@command -v chromium >/dev/null || scripts/apt-install chromium

mgmt-ui/node_modules: mgmt-ui/package-lock.json
	npm --prefix mgmt-ui ci --include=dev --ignore-scripts --prefer-offline --no-audit --loglevel=error
	@touch $@

# FRONT is haproxy, which spreads connections over the nodes, or direct.
test-cluster: debug
	conformance/against-cluster $(TARGET)/debug/lebre $(FRONT) conformance

test-cluster-clients: debug
	conformance/against-cluster $(TARGET)/debug/lebre $(FRONT) clients $(SUITES)

# The long run is FAULTS=300 NODES=3,5. With LEBRE_BIN, that binary runs instead of a debug build.
test-faults: debug
	$(HARNESS) $(or $(LEBRE_BIN),$(TARGET)/debug/lebre) check \
		--seed $(SEED) --faults $(FAULTS) --nodes $(NODES) --rate $(RATE) --only "$(ONLY)"

# SKIP leaves out the tests that have any of its words in their names.
test-overload: debug
	cargo test --locked --workspace --test process overload -- --ignored --test-threads=1 \
		$(addprefix --skip ,$(SKIP))

# The long run is LEBRE_SOAK_SECONDS=3600 LEBRE_BIN=target/release/lebre.
test-soak: debug
	cargo test --locked --workspace --test process soak -- --ignored --nocapture

test-flow: debug $(PYTHON_READY)
	LEBRE_PYTHON=$(abspath $(PYTHON)) cargo test --locked --workspace --test process flow:: -- --ignored --test-threads=1

test-replicate: debug $(REDIS) $(PYTHON_READY)
	LEBRE_PYTHON=$(abspath $(PYTHON)) LEBRE_REDIS=$(abspath $(REDIS)) cargo test --locked --workspace --test process replicate:: -- --ignored --test-threads=2

# Debian's server is this program of redis-tools, under another name. Its own package would start a service.
$(REDIS):
	@command -v redis-check-rdb >/dev/null || scripts/apt-install redis-tools
	mkdir -p $(@D) && ln -sf "$$(command -v redis-check-rdb)" $@

$(PYTHON_READY): tests/requirements.txt
	python3 -m venv $(TARGET)/python
	$(PYTHON) -m pip install -q --disable-pip-version-check -r $<
	@touch $@

fuzz: setup
	scripts/fuzz $(ARGS)

deb: setup
	scripts/package-deb

test-planted-bug: debug
	conformance/faults/planted/run $(TARGET)

test-peers: debug
	cargo test --locked --workspace --test commands -- --ignored

test-rabbitmq: setup
	dir=$$(mktemp -d) && trap 'scripts/rabbitmq down $$dir; rm -rf $$dir' EXIT && \
	scripts/rabbitmq up $$dir 5681 15681 && \
	LEBRE_CONFORMANCE_AMQP=127.0.0.1:5681 LEBRE_CONFORMANCE_HTTP=127.0.0.1:15681 \
	cargo test --locked -p lebre-conformance -- --test-threads=8

# LEBRE_SEED is the first case's seed, and LEBRE_CASES how many to run.
# The API is compared first: RabbitMQ goes on listing some consumers of the random cases' vhosts.
test-differential: debug
	dir=$$(mktemp -d) && trap 'scripts/rabbitmq down $$dir; rm -rf $$dir' EXIT && \
	EXTRA_PLUGINS=rabbitmq_shovel,rabbitmq_shovel_management \
	scripts/rabbitmq up $$dir 5682 15682 && \
	export LEBRE_REFERENCE_AMQP=127.0.0.1:5682 LEBRE_REFERENCE_HTTP=127.0.0.1:15682 && \
	cargo test --locked --workspace --features lebre-conformance/differential --test differential_http && \
	cargo test --locked --workspace --features lebre-conformance/differential --test differential_amqp

lint: setup mgmt-ui/node_modules $(PYTHON_READY)
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets --features lebre-conformance/differential,lebre-fuzz/libfuzzer -- -D warnings
	cargo run --locked --quiet -p lebre-lint
	shellcheck --external-sources --source-path=SCRIPTDIR --source-path=conformance/clients $(SCRIPTS)
	ruff check --no-cache conformance/clients examples tests
	ruff format --no-cache --check conformance/clients examples tests
	$(PYTHON) -m mypy --strict --cache-dir $(TARGET)/mypy examples
	@command -v luacheck >/dev/null || scripts/apt-install lua-check
	luacheck --quiet --std lua51 --read-globals redis cjson ARGV CLASSES -- replicate/src/redis/runner.lua
	go -C perf/peers/temporal vet && test -z "$$(gofmt -l perf)"
	npm --prefix mgmt-ui run lint

# LAVINMQ is the path of a LavinMQ program, which is then measured too.
bench: release
	$(BESIDE_RABBITMQ) $(PERF) load $(LOAD) --ceiling $(TARGET) $(BOTH) \
		--classic lebre --pid 'lebre={lebre}' --pid 'rabbitmq={rabbitmq}' $(if $(LAVINMQ),--lavinmq $(LAVINMQ) --data-dir $(TARGET))

bench-neighbours: release
	$(BESIDE_RABBITMQ) $(PERF) load ping --beside small --rounds $(BENCH_ROUNDS) $(BOTH)
	$(BESIDE_RABBITMQ) $(PERF) load lockstep --beside spill --rounds $(BENCH_ROUNDS) $(BOTH)

bench-scale: release
	scripts/bench-scale $(TARGET)/release

bench-perf-test: release
	$(BESIDE_RABBITMQ) scripts/perf-test $(BROKERS)

# It goes on from the samples that are there.
compare: release
	$(PERF) compare $(TARGET)/samples.json $(addprefix --lavinmq ,$(LAVINMQ)) $(ARGS)
	$(PERF) score $(TARGET)/samples.json

bench-flow: setup
	cargo build --locked --release -p lebre -p lebre-workflow --bins --examples
	scripts/bench-flow $(TARGET)/release $(ARGS)

bench-replicas: setup
	cargo build --locked --release -p lebre -p lebre-workflow --bins --examples
	$(TARGET)/release/examples/replicas $(ARGS)

bench-replicate: release $(REDIS)
	scripts/bench-replicate $(TARGET)/release/lebre $(REDIS) $(ARGS)

bench-cluster: WORKLOADS := mirrored mirrored-lockstep mirrored-many-lockstep ping remote-ping
bench-cluster: BENCH_ROUNDS := 5
bench-cluster: BENCH_SECONDS := 6
bench-cluster: release
	scripts/bench-cluster $(TARGET)/release $(LOAD)

bench-pauses: debug $(if $(LEBRE_BIN),,release)
	$(HARNESS) $(or $(LEBRE_BIN),$(TARGET)/release/lebre) pauses \
		--rounds $(ROUNDS) --nodes $(NODES) --interval-ms $(INTERVAL_MS)

# With every target, dependencies get the features that they have under `cargo test`, and are built once.
debug: setup
	cargo build --locked --workspace --all-targets

release: setup
	cargo build --locked --release -p lebre -p lebre-perf

setup:
	@scripts/setup
