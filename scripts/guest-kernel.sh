# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# shellcheck shell=bash
# The kernel of scripts/guest: Debian's packages, unpacked into a cache and never installed.
# Each step works in a folder of its own, which takes its final name only when it is complete.

# Parts of the kernel's modules. The rest is nine tenths of the size, and nearly all for hardware.
MODULES=('arch/x86/crypto/crc32*' 'crypto/crc32*' 'lib/*crc*' drivers/infiniband/{core,sw}
	drivers/virtio drivers/net/{net_failover,tun,veth,virtio_net}.ko
	fs/{9p,configfs,fscache,netfs,overlayfs} net/{9p,rds} net/core/failover.ko
	'net/ipv[46]/*udp_tunnel.ko' net/sched/sch_netem.ko drivers/gpu/drm/{drm.ko,drm_shmem_helper.ko,vgem})
SIW_SOURCES=(Makefile iwarp.h siw.h siw_{cm,mem,verbs}.{c,h} siw_{cq,main,qp,qp_rx,qp_tx}.c)

# Sets RELEASE, and KERNEL to its folder in the cache.
choose_kernel() {
	local cache=${SOFTIB_GUEST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/softib/guest}
	RELEASE=$(LC_ALL=C apt-cache depends linux-image-amd64 2>/dev/null |
		sed -n 's/^ *Depends: linux-image-\([0-9]\)/\1/p') || true
	[[ $RELEASE ]] || give_up "apt knows no linux-image-amd64: this needs Debian, after apt-get update"
	KERNEL=$(realpath -m "$cache/$RELEASE")
	mkdir -p "$KERNEL" 2>/dev/null || give_up "cannot make $KERNEL; set SOFTIB_GUEST_CACHE"
}

download() {
	apt-get -qq download "$@" || {
		echo "apt-get could not download $*; its lists may need apt-get update"
		return 1
	}
}

# Modules load several times faster under emulation without their type information.
slim() {
	strip --strip-debug --remove-section=.BTF "$@"
}

step_image() {
	local offset modules=lib/modules/$RELEASE
	download "linux-image-$RELEASE"
	dpkg-deb --fsys-tarfile ./*.deb | tar -x --wildcards ./boot/vmlinuz-'*' \
		"./$modules/modules.*" "${MODULES[@]/#/./$modules/kernel/}"
	# QEMU starts the ELF file directly. Decompressing it in the guest takes seconds each time.
	offset=$(LC_ALL=C grep -abom 1 $'\xfd7zXZ' boot/vmlinuz-* | cut -d: -f1)
	xz -d --single-stream < <(tail -c +$((${offset%%$'\n'*} + 1)) boot/vmlinuz-*) >vmlinux
	mapfile -t modules < <(find lib -name '*.ko')
	slim "${modules[@]}"
	depmod -b . "$RELEASE"
	rm -r ./*.deb boot
	echo "${MODULES[*]}" >modules
}

step_headers() {
	local package common=linux-headers-${RELEASE%-*}-common
	download "linux-headers-$RELEASE" "$common" "linux-kbuild-$(series)"
	for package in ./*.deb; do
		dpkg-deb -x "$package" .
	done
	rm ./*.deb
	# Debian's names the folder where the package would have been installed.
	echo "include $KERNEL/headers/usr/src/$common/Makefile" >"usr/src/linux-headers-$RELEASE/Makefile"
	ln -s "usr/src/linux-headers-$RELEASE" build
}

# Naming each file lets tar stop after the last, less than half-way through 1.3 GB.
step_source() {
	local source
	source=linux-source-$(series)
	download "$source"
	tar -x --occurrence --strip-components=5 \
		"${SIW_SOURCES[@]/#/$source/drivers/infiniband/sw/siw/}" \
		< <(dpkg-deb --fsys-tarfile ./*.deb | tar -xO "./usr/src/$source.tar.xz" | xz -dT0)
	rm ./*.deb
}

# Debian leaves CONFIG_RDMA_SIW off.
step_siw() {
	cp "$KERNEL"/source/* .
	make -s -j "$(nproc)" -C "$KERNEL/headers/build/" M="$PWD" CONFIG_RDMA_SIW=m modules
	slim -o "$KERNEL/image/lib/modules/$RELEASE/kernel/siw.ko" siw.ko
	depmod -b "$KERNEL/image" "$RELEASE"
}

series() {
	cut -d. -f1,2 <<<"$RELEASE"
}

run_step() {
	rm -rf "$KERNEL/$1.part"
	mkdir "$KERNEL/$1.part"
	cd "$KERNEL/$1.part" || exit
	"step_$1"
	mv "$KERNEL/$1.part" "$KERNEL/$1"
}

# Runs side by side those of the named steps that are not yet done.
run_steps() {
	local step started=()
	for step; do
		[[ ! -d $KERNEL/$step ]] || continue
		say "preparing $KERNEL/$step"
		run_step "$step" >"$KERNEL/$step.log" 2>&1 &
		started+=("$step")
	done
	wait
	for step in "${started[@]}"; do
		[[ -d $KERNEL/$step ]] ||
			give_up "cannot prepare $KERNEL/$step:"$'\n'"$(tail "$KERNEL/$step.log")"
	done
}

# fill_cache DRIVERS
fill_cache() {
	{
		flock 9
		# siw is installed into the image, so it goes with one that has other modules.
		grep -qsxF "${MODULES[*]}" "$KERNEL/image/modules" || rm -rf "$KERNEL/image" "$KERNEL/siw"
		if [[ $1 == *siw* ]]; then
			run_steps source image headers
			run_steps siw
		else
			run_steps image
		fi
	} 9>"$KERNEL/lock"
}
