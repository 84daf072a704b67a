# See CONTRIBUTING.md for what each target does, and how to run one test.

TRIPLE := x86_64-unknown-linux-gnu
SCRIPTS = $(shell grep -rlE '^\#!.*(ba)?sh$$' --exclude-dir=target --exclude-dir=node_modules --exclude-dir=.git .)
export CAISSON_ASSETS := $(CURDIR)/target/assets
# Guest tests that take from half a minute to several under emulation. `make test-slow` runs them.
SLOW := advice:: audit::the_arena base_image:: builds::a_sandbox_of_an_image_with chains:: checkpoints:: \
	dockerfiles:: e2b::the_javascript evaluations::the_harness oci::an_image_whose oci::an_image_with_no_shell \
	openapi:: ordinary::what_an_image_ships power:: secrets::oauth:: volumes::the_next \
	$(addprefix fleet::,boundary drain fencing forwarding stores volumes)
# The parts of test-long, each of which can be run alone.
LONG := $(addprefix test-,slow upgrade model bodies secrets power chains copies dockerfiles fleet software work console telemetry stalls soak openapi differential intel systemd manual kubernetes docker guards fuzz install python typescript providers)

.PHONY: run fleet build assets setup setup-tests lint lint-js lint-python sdk-types check-sdk-types test test-long $(LONG) bench dist image
.NOTPARALLEL:

run: build
	guest-kernel/install-packages examples/packages.txt
	CAISSON_DATA_DIR=target/sample python3 examples/first_task.py target/caisson

fleet: build
	guest-kernel/install-packages examples/packages.txt examples/fleet_packages.txt
	python3 examples/fleet.py target/caisson

build: assets
	cargo build --locked --release --package caisson
	install target/$(TRIPLE)/release/caisson target/caisson

assets: setup
	rootfs/assets $(CAISSON_ASSETS)

setup:
	guest-kernel/install-packages guest-kernel/packages.txt

setup-tests:
	guest-kernel/install-packages examples/packages.txt tests/packages.txt
	tests/rig/setup
	tests/rig/setup-node
	tests/rig/setup-conda
	tests/servers/install
	tests/servers/install-oidc-provider
	cargo nextest --version >/dev/null 2>&1 || cargo install --locked cargo-nextest

lint: assets setup-tests lint-js lint-python
	cargo fmt --all --check
	cargo fmt --manifest-path tests/fuzz/Cargo.toml --check
	shellcheck $(SCRIPTS) rootfs/code/bash_kernel.bash tests/manual/*.sh
	tests/manual/check-links
	"$$(tests/rig/setup)/ruff" check --no-cache .
	"$$(tests/rig/setup)/mypy" --strict --cache-dir target/mypy examples tests/kubernetes tests/manual \
		rootfs/code/call.py rootfs/code/python_kernel.py
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo clippy --locked --manifest-path tests/fuzz/Cargo.toml --target-dir target -- -D warnings

lint-js: export PATH := $(CURDIR)/node_modules/.bin:$(PATH)
lint-js:
	sdk/typescript/setup
	node_modules/.bin/eslint --max-warnings 0 .
	node_modules/.bin/prettier --check sdk/typescript '!**/generated/**'
	node_modules/.bin/tsc --noEmit --project sdk/typescript
	node_modules/.bin/prettier --check --print-width 100 api/console/web 'tests/console/*.js'
	node_modules/.bin/tsc --project api/console

lint-python:
	cd sdk/python && "$$(tools/setup)/mypy" --cache-dir ../../target/mypy-sdk

check-sdk-types: CHECK = --check
sdk-types check-sdk-types: build
	sdk/openapi >target/openapi.json
	"$$(sdk/python/tools/setup)/python" sdk/python/tools/generate.py target/openapi.json $(CHECK)
	sdk/typescript/setup
	node_modules/.bin/node sdk/typescript/generate-types.mjs target/openapi.json $(CHECK)

test: lint build check-sdk-types
	cargo nextest run --locked --workspace --exclude caisson-guest-tests
	cargo test --locked --workspace --doc
	"$$(tests/rig/setup)/python" -B rootfs/code/test_call.py
	CAISSON_SUITE=direct tests/guest/run
	CAISSON_SUITE=native tests/guest/run $(addprefix --skip ,$(SLOW))
	sdk/python/test -m "not long"
	tests/manual/run tutorial
	sdk/typescript/test/run

test-long: $(LONG)

test-model: assets setup-tests
	CAISSON_TEST_LONG=1 cargo nextest run --locked --workspace --no-capture each_acknowledged_call
	CAISSON_TEST_LONG=1 cargo nextest run --locked --release --package caisson-lifecycle-tests --no-capture across_hosts_no_sandbox
	tests/lifecycle/faults

test-slow: build setup-tests
	CAISSON_SUITE=native tests/guest/run $(SLOW)

test-stalls: build setup-tests
	CAISSON_TEST_LONG=1 CAISSON_SUITE=direct tests/guest/run stalls::

test-soak: build setup-tests
	CAISSON_TEST_LONG=1 CAISSON_SUITE=direct tests/guest/run long::

test-bodies test-openapi test-power test-chains test-copies test-dockerfiles test-fleet: test-%: build setup-tests
	CAISSON_TEST_LONG=1 CAISSON_SUITE=native tests/guest/run $*::

test-secrets: build setup-tests
	CAISSON_TEST_LONG=1 CAISSON_SUITE=native tests/guest/run secrets:: --include-ignored --test-threads 1

test-software: build setup-tests
	CAISSON_SUITE=software tests/guest/run --test-threads 1

test-work: build setup-tests
	guest-kernel/install-packages tests/guest/tests/work/packages.txt
	CAISSON_SUITE=work tests/guest/run --test-threads 1

test-console: build
	tests/console/run

test-typescript: build setup-tests
	CAISSON_TEST_LONG=1 sdk/typescript/test/run

test-telemetry: build setup-tests
	tests/telemetry/run

test-upgrade: build setup-tests
	CAISSON_SUITE=released tests/guest/run

test-differential: assets setup-tests
	CAISSON_TEST_LONG=1 cargo nextest run --locked --workspace --no-capture differential::what_arrives

test-intel: build setup-tests
	CAISSON_SUITE=intel tests/guest/run

test-systemd: build setup-tests
	tests/systemd

test-manual: build setup-tests
	tests/manual/run readme troubleshooting team

test-kubernetes: build setup-tests
	tests/kubernetes/run

test-docker: build setup-tests
	CAISSON_SUITE=docker tests/guest/run

test-guards: build setup-tests
	tests/guards

test-fuzz: setup setup-tests
	tests/fuzz/run

test-install: build setup-tests
	tests/release

test-python: build setup-tests
	sdk/python/test -m long

test-providers: build setup-tests
	sdk/python/test tests/providers

bench: build setup-tests
	benches/run $(ROWS)

dist: build
	api/dist target/caisson target/dist
	sdk/python/tools/dist target/caisson target/dist
	sdk/typescript/pack target/dist

image: build
	guest-kernel/install-packages deploy/packages.txt
	deploy/image target/caisson target/caisson-image.tar
