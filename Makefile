# `make test` checks the code. `make test-suites` adds a sample of the long checks, and `make test-full`
# runs both with all of them.

PREFIX ?= /usr/local
STAGE := $(CURDIR)/target/stage
FULL :=

# The tests build C programs against this installation.
export TEST_PREFIX := $(STAGE)
export PYTHONDONTWRITEBYTECODE := 1

.PHONY: all install dist stage packages lint test test-suites test-rdma test-full
.NOTPARALLEL:

all:
	cargo build --release

install:
	scripts/install "$(PREFIX)"

stage:
	scripts/install "$(STAGE)"

dist: stage
	scripts/dist "$(STAGE)" target/dist

packages:
	scripts/packages

lint: packages
	scripts/lint

test: lint stage
	cargo test --workspace --all-features --no-fail-fast
	$(if $(FULL),SOAK_SECONDS=600) cargo test --workspace --all-features --no-fail-fast \
	    --test builds --test c_programs --test confined --test launchers --test soak -- --ignored

test-rdma: packages stage
	crates/hw-tests/fabrics/test "$(STAGE)" $(if $(FULL),--full)

test-suites: test-rdma
	suites/abi "$(STAGE)"
	bench/instructions "$(STAGE)"
	for grid in $(if $(FULL),1x2 2x2) 2x3; do \
	    suites/hpcc "$(STAGE)" --grid $$grid --keep target/hpcc || exit; done
	suites/mpich-tests "$(STAGE)"
	$(if $(FULL),WEFT_BTL=ofi suites/mpich-tests "$(STAGE)" pt2pt coll comm rma errors/rma)
	suites/mpi4py "$(STAGE)" $(if $(FULL),,--sample)
	suites/shmem4py "$(STAGE)"
	scripts/check-install "$(STAGE)"

test-full:
	$(MAKE) FULL=1 test test-suites
