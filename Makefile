# Each target sets up what it needs in .venv. It takes Python 3.10 or newer and a C compiler.
PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
SOURCES := pyproject.toml setup.py $(shell find _ext -type f) $(wildcard probds/_native/*.pyi)
CHECKED := build/checked/tree

# UV names a uv executable to install with, which saves a minute for each environment.
PIP_INSTALL := .venv/bin/python -m pip install --quiet
UV_INSTALL := $(UV) pip install --quiet --python .venv/bin/python
INSTALL := $(if $(UV),$(UV_INSTALL),$(PIP_INSTALL))

# Or each of the tests' hundreds of processes would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

# Many tests wait for a server or a lease, so one worker more than there are cores keeps them busy.
WORKERS ?= $$(($$(getconf _NPROCESSORS_ONLN) + 1))
PYTEST := -m pytest --maxprocesses 4 --dist worksteal

.PHONY: demo test lint stubs sanitize oldest fuzz windows bench clean

demo: .venv/has-demo
	@$(BIN)/python examples/demo.py

test: .venv/has-test
	$(BIN)/python $(PYTEST) -n $(WORKERS) $(TESTS)

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(BIN):$$PATH" cython-lint _ext tests
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/has-bench
	$(BIN)/python -m bench $(STUDIES)

# The checked build has bounds checks, ASan and UBSan, and signatures that stubtest can read.
SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
IN_CHECKED := cd $(CHECKED) && PYTHONPATH=$(CURDIR)/$(CHECKED) PYTHONMALLOC=malloc \
	ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 \
	LD_PRELOAD="$(shell gcc -print-file-name=libasan.so) $(shell gcc -print-file-name=libstdc++.so)"

.PHONY: checked
checked: .venv/has-dev
	PROBDS_CHECKED=1 CFLAGS="$(SANITIZERS)" LDFLAGS="$(SANITIZERS)" \
		$(BIN)/python setup.py -q build --build-lib $(CHECKED)
	cp -Rp README.md pyproject.toml docs examples fuzz tests $(CHECKED)

stubs: checked
	$(IN_CHECKED) $(BIN)/python -m mypy.stubtest probds._native \
		--allowlist tests/stubtest-allowlist.txt

sanitize: checked
	$(IN_CHECKED) $(BIN)/python $(PYTEST) -n auto --capture=sys -m "not unsanitized" $(TESTS)

# Every `>=` of pyproject.toml as `==`, the build's included, in a tree and an environment apart.
OLDEST := build/oldest
OLDEST_PYTHON ?= python3.10

.PHONY: oldest-environment
oldest-environment:
	rm -rf $(OLDEST)
	mkdir -p $(OLDEST)
	cp -R $(wildcard *.md *.toml *.py *.in) LICENSE _ext probds docs examples fuzz tests $(OLDEST)
	rm -f $(OLDEST)/probds/_native/*.so
	grep -oE '[A-Za-z0-9_.-]+>=[0-9.]+' pyproject.toml | sed 's/>=/==/' | sort -u > $(OLDEST)/pins.txt
	$(OLDEST_PYTHON) -m venv $(OLDEST)/.venv
	cd $(OLDEST) && export PATH="$$PWD/.venv/bin:$$PATH" PROBDS_QUICK=1 && \
		$(INSTALL) --constraint pins.txt setuptools Cython && \
		$(INSTALL) --constraint pins.txt --no-build-isolation --editable ".[test]"

oldest: oldest-environment
	cd $(OLDEST) && export PATH="$$PWD/.venv/bin:$$PATH" && \
		python $(PYTEST) -n $(WORKERS) $(TESTS)

# atheris brings ASan's and libFuzzer's runtimes, which need clang's instrumentation.
FUZZ_SECONDS ?= 600
TARGETS ?= $$($(BIN)/python -c "import fuzz; print(*fuzz.TARGETS)")
CORPUS ?= build/fuzz/corpus
FUZZED := build/fuzz/tree
# Cython adds 0 to a null pointer in calls without arguments, so that check only reports.
GUIDED := $(SANITIZERS) -fsanitize=fuzzer-no-link -fsanitize-recover=pointer-overflow

fuzz: .venv/has-fuzz
	PROBDS_CHECKED=1 CC=clang LDSHARED="clang -shared" CFLAGS="$(GUIDED)" LDFLAGS="$(GUIDED)" \
		$(BIN)/python setup.py -q build --build-lib $(FUZZED) --build-temp build/fuzz/temp
	cp -R fuzz tests $(FUZZED)
	cd $(FUZZED) && runtime=$$($(BIN)/python -c "import atheris; print(atheris.path())") && \
	for target in $(TARGETS); do \
		PYTHONMALLOC=malloc ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 \
		LD_PRELOAD=$$runtime/asan_with_fuzzer.so $(BIN)/python -m fuzz $$target \
			$(abspath $(CORPUS))/$$target -max_total_time=$(FUZZ_SECONDS) || exit; \
	done

# The tests on a Windows Python under Wine. docs/platforms.md says what that needs.
windows: .venv/has-test
	$(BIN)/python setup.py -q --version > /dev/null
	$(MAKE) -f tests/wine/windows.mk -j $$(getconf _NPROCESSORS_ONLN) kernels
	$(BIN)/python -m tests.wine -m pytest $(TESTS)

.venv/has-kernels: $(SOURCES)
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(INSTALL) $(if $(UV),--reinstall-package probds) --editable .
	touch $@

# By its name the package is already there, where by its path it would compile again.
.venv/has-%: .venv/has-kernels
	$(INSTALL) "probds[$*]"
	touch $@ $(if $(filter dev,$*),.venv/has-test .venv/has-demo)

clean:
	rm -rf .venv build dist *.egg-info probds/_native/*.so probds/_native/*.pyd
