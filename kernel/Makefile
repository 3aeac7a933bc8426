# SPDX-License-Identifier: GPL-2.0-only
# make [KDIR=FOLDER]           builds the modules here, against those kernel headers
# make source [SRCDIR=FOLDER]  puts softib-VERSION there, with all that DKMS needs to build them
KDIR ?= /lib/modules/$(shell uname -r)/build
SRCDIR ?= /usr/src

version := $(shell sed -n 's/^PACKAGE_VERSION=//p' dkms.conf)
tree := $(SRCDIR)/softib-$(version)
sources := Kbuild Makefile dkms.conf $(filter-out %.mod.c,$(wildcard *.[ch]))
shared := $(addprefix ../src/wire/,be.h credits.h offload.h ulp.h)

modules clean:
	$(MAKE) -C "$(KDIR)" M="$(CURDIR)" $@

source:
	install -D -m 644 -t "$(tree)" dkms.conf
	install -D -m 644 -t "$(tree)/kernel" $(sources)
	install -D -m 644 -t "$(tree)/kernel/include/softib" include/softib/*.h
	install -D -m 644 -t "$(tree)/src/wire" $(shared)

.PHONY: modules clean source
