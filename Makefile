# SPDX-License-Identifier: MIT
#
#   make [O=DIR]                      the library, berth, berth-model
#   make install | uninstall [PREFIX=] [DESTDIR=]
#   make examples | selftests | bench
#   make dist | deb                   a tarball of HEAD; Debian packages from it
#   make SANITIZE=address,undefined   or thread; give it an O= of its own
#   make CONFIG_DEBUG=y               abort on a failed assertion; the default with SANITIZE
#   make CONFIG_VALGRIND=y            tell Valgrind where the blocks of host pools end
#   make WERROR=1, C=1                warnings as errors; run sparse too
#   make CONFIG_KFD=n CONFIG_CUDA=n   leave a back end out
#
# What is built is listed in each folder's Kbuild: see scripts/Makefile.kbuild.

O ?= build
PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
DATADIR ?= $(PREFIX)/share
MANDIR ?= $(DATADIR)/man
CONFIG_KFD ?= y
CONFIG_CUDA ?= y

CFLAGS ?= -O2 -g
OBJCOPY ?= objcopy
PKG_CONFIG ?= pkg-config

version-part = $(shell sed -n 's/^.define BERTH_VERSION_$(1) //p' uapi/berth.h)
VERSION := $(call version-part,MAJOR).$(call version-part,MINOR).$(call version-part,PATCH)
SONAME := libberth.so.0

WARNINGS := -Wall -Wextra -Wshadow -Wundef -Wvla -Wformat=2 -Wstrict-prototypes \
	    -Wmissing-prototypes -Wno-missing-field-initializers $(if $(WERROR),-Werror)
SANFLAGS := $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all -fno-omit-frame-pointer)
CONFIG_DEBUG ?= $(if $(SANITIZE),y,n)
ALL_CFLAGS = -std=gnu11 -D_GNU_SOURCE -pthread -fPIC -I. -Iuapi $(WARNINGS) $(SANFLAGS) \
	     $(foreach name,CONFIG_VALGRIND CONFIG_DEBUG,$(if $(filter y,$($(name))),-D$(name))) \
	     $(CPPFLAGS) $(CFLAGS)
ALL_LDFLAGS = -pthread $(SANFLAGS) $(CFLAGS) $(LDFLAGS)
LIB_CFLAGS := -fvisibility=hidden -fno-semantic-interposition

MAKEFLAGS += --no-builtin-rules
Q := $(if $(V),,@)
say = $(if $(V),,@printf '  %-7s %s\n' '$(1)' '$(or $(2),$@)')

.DELETE_ON_ERROR:
.PHONY: all examples selftests benchmarks bench install uninstall dist deb clean FORCE
all:

include scripts/Makefile.kbuild

all: $(O)/libberth.so $(O)/libberth.a $(programs) $(modules)
examples: $(examples)
benchmarks: all $(filter $(O)/selftests/bench/% %/bench,$(test-files))

bench:
	$(Q)O='$(O)' scripts/bench

LIB_LDLIBS := $(sort $(lib-ldlibs) -ldl)

# nodelete: thread-exit and fork handlers must outlive a dlclose().
$(O)/$(SONAME): $(lib-objects) lib/libberth.map
	$(call say,LD)
	$(Q)$(CC) -shared $(ALL_LDFLAGS) -o $@ $(lib-objects) $(LIB_LDLIBS) -Wl,-soname,$(SONAME) \
		-Wl,--version-script=lib/libberth.map -Wl,-z,nodelete -Wl,-Bsymbolic-functions \
		$(if $(SANITIZE),,-Xlinker --no-undefined)

$(O)/libberth.so: $(O)/$(SONAME)
	$(Q)ln -sf $(SONAME) $@

# One object, with hidden symbols made local so that they clash with none of a program's.
$(O)/libberth.o: $(lib-objects)
	$(call say,LD)
	$(Q)$(LD) -r -o $@ $^
	$(Q)$(OBJCOPY) --localize-hidden $@

$(O)/libberth.a: $(O)/libberth.o
	$(call say,AR)
	$(Q)rm -f $@ && $(AR) rcs $@ $<

install: all
	$(call say,INSTALL,$(DESTDIR)$(PREFIX))
	$(Q)install -D -m 755 -t $(DESTDIR)$(BINDIR) $(programs)
	$(Q)install -D -m 644 -t $(DESTDIR)$(INCLUDEDIR) uapi/berth.h
	$(Q)install -D -m 644 -t $(DESTDIR)$(INCLUDEDIR)/berth uapi/berth/*.h
	$(Q)install -D -m 644 -t $(DESTDIR)$(LIBDIR) $(O)/libberth.a
	$(Q)install -m 755 $(O)/$(SONAME) $(DESTDIR)$(LIBDIR)/libberth.so.$(VERSION)
	$(Q)ln -sf libberth.so.$(VERSION) $(DESTDIR)$(LIBDIR)/$(SONAME)
	$(Q)ln -sf $(SONAME) $(DESTDIR)$(LIBDIR)/libberth.so
	$(Q)for module in $(modules:$(O)/modules/%=%); do \
		install -D -m 755 $(O)/modules/$$module $(DESTDIR)$(LIBDIR)/berth/$$module || exit; done
	$(Q)install -d $(DESTDIR)$(LIBDIR)/pkgconfig
	$(Q)sed -e 's|@PREFIX@|$(PREFIX)|; s|@LIBDIR@|$(LIBDIR)|; s|@INCLUDEDIR@|$(INCLUDEDIR)|' \
		-e 's|@VERSION@|$(VERSION)|; s|@LIBS@|$(LIB_LDLIBS) -pthread|' lib/berth.pc.in \
		>$(DESTDIR)$(LIBDIR)/pkgconfig/berth.pc
	$(Q)install -d $(DESTDIR)$(LIBDIR)/cmake/berth
	$(Q)for file in berth-config.cmake berth-config-version.cmake; do \
		sed -e 's|@VERSION@|$(VERSION)|; s|@LIBS@|$(LIB_LDLIBS) -pthread|' \
			-e "s|@INCLUDEDIR@|$$(realpath -ms --relative-to='$(LIBDIR)' '$(INCLUDEDIR)')|" \
			cmake/$$file.in >$(DESTDIR)$(LIBDIR)/cmake/berth/$$file || exit; done
	$(Q)install -D -m 644 -t $(DESTDIR)$(DATADIR)/berth examples/traces/*.csv
	$(Q)scripts/install-man $(DESTDIR)$(MANDIR)

# What "install" puts in place, but for the man pages.
installed = $(programs:$(O)/%=$(BINDIR)/%) \
	    $(patsubst uapi/%,$(INCLUDEDIR)/%,$(wildcard uapi/berth.h uapi/berth/*.h)) \
	    $(addprefix $(LIBDIR)/,libberth.a libberth.so $(SONAME) libberth.so.$(VERSION) \
		pkgconfig/berth.pc $(patsubst cmake/%.in,cmake/berth/%,$(wildcard cmake/*.in))) \
	    $(modules:$(O)/modules/%=$(LIBDIR)/berth/%) \
	    $(patsubst examples/traces/%,$(DATADIR)/berth/%,$(wildcard examples/traces/*.csv))
own-folders = $(INCLUDEDIR)/berth $(LIBDIR)/berth $(LIBDIR)/cmake/berth $(DATADIR)/berth

# It builds nothing, and leaves alone any file that is not Berth's.
uninstall:
	$(call say,REMOVE,$(DESTDIR)$(PREFIX))
	$(Q)rm -f $(addprefix $(DESTDIR),$(installed))
	$(Q)scripts/install-man --remove $(DESTDIR)$(MANDIR)
	$(Q)for folder in $(addprefix $(DESTDIR),$(own-folders)); do \
		[ ! -d $$folder ] || find $$folder -type d -empty -delete || exit; done

RELEASE := berth-$(VERSION)

dist:
	$(call say,DIST,$(O)/$(RELEASE).tar.gz)
	$(Q)mkdir -p $(O)
	$(Q)git archive --prefix=$(RELEASE)/ -o $(O)/$(RELEASE).tar.gz HEAD

# The packages land in $(O)/deb. None of this make's settings may reach that build.
deb: dist
	$(call say,DEB,$(O)/deb)
	$(Q)rm -rf $(O)/deb && mkdir $(O)/deb && tar -xf $(O)/$(RELEASE).tar.gz -C $(O)/deb
	$(Q)cd $(O)/deb/$(RELEASE) && env -u MAKEFLAGS -u O dpkg-buildpackage -b -uc -us

clean:
	rm -rf $(O)

include scripts/Makefile.selftests
