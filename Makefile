# Each target installs what it lacks. Tools that no package supplies go under .cache/.
export PATH := $(CURDIR)/.cache/rust/bin:$(CURDIR)/.cache/nextest/bin:$(CURDIR)/.cache/venv/bin:$(PATH):$(HOME)/.cargo/bin:/usr/sbin:/sbin
TARGET_DIR := $(abspath $(or $(CARGO_TARGET_DIR),target))
export SIMUBOOST ?= $(TARGET_DIR)/release/simuboost
# The packages run on RHEL 8 and everything newer.
OLDEST_GLIBC := 2.28
TRIPLE := $(shell uname -m)-unknown-linux-gnu

BENCHMARKS := $(sort $(basename $(notdir $(shell grep -l '^if __name__' bench/*.py))))
ifneq ($(filter bench,$(MAKECMDGOALS)),)
ifeq ($(filter $(B),$(BENCHMARKS)),)
$(error choose a benchmark with B=NAME, one of: $(BENCHMARKS))
endif
endif

.PHONY: build demo dist test test-long bench
# The tiers of tests share a build and the processor.
.NOTPARALLEL:

build:
	@scripts/install.sh build
	@env cargo build --release --locked -p simuboost

demo: build
	@scripts/install.sh demo
	@scripts/demo.sh

dist:
	@scripts/install.sh build dist
	@PATH="$(CURDIR)/.cache/zig/bin:$$PATH" cargo zigbuild --release --locked -p simuboost --target $(TRIPLE).$(OLDEST_GLIBC)
	@scripts/dist.sh "$(TARGET_DIR)/$(TRIPLE)/release/simuboost" target/dist $(OLDEST_GLIBC)

test:
	@scripts/install.sh build demo test
	@scripts/test.sh quick

test-long:
	@scripts/install.sh build demo test cluster
	@scripts/test.sh long

bench: build
	@scripts/install.sh demo bench
	@qemus=$$(scripts/qemus.sh) && SIMUBOOST_TEST_QEMUS=$$qemus python3 bench/$(B).py $(ARGS)
