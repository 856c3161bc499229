# A Windows Python with the tests' packages, and the kernels cross-compiled for it, from the C that
# setup.py has generated. `make windows` runs this.
ROOT := build/windows
GENERATED := build/release/probds/_native
# Later versions ask WMI about the machine, which crashes Wine 8.
VERSION := 3.11
TAG := $(subst .,,$(VERSION))
WINDOWS_PYTHON := $(ROOT)/python
PACKAGES := $(WINDOWS_PYTHON)/Lib/site-packages
RANDOM := $(WINDOWS_PYTHON)/bcryptprimitives.dll
MINGW := x86_64-w64-mingw32-gcc
UV ?= $(ROOT)/uv/bin/uv

# CPython uses the Universal C Runtime, and the kernels must share its descriptors and mathematics.
FLAGS := -O1 -ffp-contract=off -fno-math-errno -fno-trapping-math -fwrapv -DMS_WIN64 -DNDEBUG \
	-D_UCRT -D__MSVCRT_VERSION__=0xE00 -Werror=implicit-function-declaration \
	-I$(WINDOWS_PYTHON)/include
LIBRARIES := -nodefaultlibs $(WINDOWS_PYTHON)/python$(TAG).dll $(ROOT)/libmath.a \
	-lmingw32 -lgcc -lmingwex -lmingw32 -lucrt -lkernel32
MATH := acos asin atan atan2 ceil cos exp exp2 expm1 floor fma log log1p log2 nextafter pow sin \
	sqrt tan

NAMES := $(filter-out module_%,$(basename $(notdir $(wildcard $(GENERATED)/*.pyx))))

.PHONY: kernels
kernels: $(NAMES:%=probds/_native/%.pyd) $(ROOT)/has-packages $(RANDOM)

probds/_native/%.pyd: $(GENERATED)/%.c | $(WINDOWS_PYTHON)/python.exe $(ROOT)/libmath.a
	@echo compiling $@
	@$(MINGW) $(FLAGS) -MMD -MP -MT $@ -MF $(ROOT)/$*.d -shared -s -o $@ $< $(LIBRARIES)

-include $(wildcard $(ROOT)/*.d)

# Or MinGW would link functions of its own, which round differently from those that MSVC links.
$(ROOT)/libmath.a: | $(WINDOWS_PYTHON)/python.exe
	printf '%s\n' EXPORTS $(MATH) > $(ROOT)/math.def
	x86_64-w64-mingw32-dlltool -D api-ms-win-crt-math-l1-1-0.dll -d $(ROOT)/math.def -l $@

$(RANDOM): tests/wine/process_prng.c | $(WINDOWS_PYTHON)/python.exe
	$(MINGW) -shared -s -o $@ $< -ladvapi32

$(WINDOWS_PYTHON)/python.exe:
	micromamba create --quiet --yes --prefix $(abspath $(WINDOWS_PYTHON)) --platform win-64 \
		--override-channels --channel conda-forge python=$(VERSION)
	@# What micromamba lays out for Linux would be the same folder to Wine as Lib.
	rm -rf $(WINDOWS_PYTHON)/lib

# pip would choose the dependencies that Linux needs, whatever platform it is told.
$(ROOT)/uv/bin/uv:
	micromamba create --quiet --yes --prefix $(abspath $(ROOT)/uv) \
		--override-channels --channel conda-forge uv

$(ROOT)/has-packages: pyproject.toml | $(WINDOWS_PYTHON)/python.exe $(filter $(ROOT)/%,$(UV))
	$(UV) pip install --quiet --python .venv/bin/python --target $(PACKAGES) --only-binary :all: \
		--python-platform windows --python-version $(VERSION) -r pyproject.toml --extra test
	touch $@
