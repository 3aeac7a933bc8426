# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# shellcheck shell=bash disable=SC2034 # the scripts that source this file use its variables
# What the scripts share: finding and installing packages, and building.

CHECKOUT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# The distribution's modules belong to this interpreter, which may not be the first on PATH.
PYTHON=/usr/bin/python3

LIBRARY_PACKAGES=(libc6-dev libibverbs-dev librdmacm-dev libibumad-dev libjson-c-dev libssl-dev
	libdw-dev libzstd-dev libinih-dev libisal-dev libmnl-dev libncurses-dev)
BUILD_PACKAGES=(gcc cmake ninja-build pkg-config scdoc "${LIBRARY_PACKAGES[@]}")
CROSS_PACKAGES=(gcc-aarch64-linux-gnu libc6-dev-arm64-cross cmake ninja-build pkg-config scdoc)
DEB_PACKAGES=("${BUILD_PACKAGES[@]}" dpkg-dev file)
INSTALL_PACKAGES=("${DEB_PACKAGES[@]}" git debootstrap perftest iproute2 util-linux mount)
DEMO_PACKAGES=("${BUILD_PACKAGES[@]}" ibverbs-utils perftest zstd)
FUZZ_PACKAGES=("${BUILD_PACKAGES[@]}" libcmocka-dev libopenmpi-dev libucx-dev clang libclang-rt-dev)
GUEST_PACKAGES=(qemu-system-x86 busybox-static kmod iproute2 ibverbs-providers xz-utils util-linux
	binutils gcc make libelf1)
# No test runs without these.
SUITE_PACKAGES=("${BUILD_PACKAGES[@]}" libcmocka-dev python3-pytest python3-pytest-xdist binutils)
# The everyday suite skips the tests that need one of these, if it cannot be installed.
TEST_PACKAGES=(ibverbs-utils perftest zstd python3-pyverbs infiniband-diags opensm qperf
	rdmacm-utils ucx-utils libfabric-bin util-linux mount procps iproute2 g++ bash-completion
	groff-base libopenmpi-dev openmpi-bin netpipe-openmpi fio gdb valgrind tshark nftables iperf3
	iputils-ping libjemalloc2 curl golang-go dapl2-utils hwloc-nox pciutils patchelf make
	mpich libmpich-dev graphviz tmux libgloo-dev)
ALL_TEST_PACKAGES=("${SUITE_PACKAGES[@]}" "${TEST_PACKAGES[@]}" "${FUZZ_PACKAGES[@]}"
	"${GUEST_PACKAGES[@]}")
# Releases that are newer than Debian's. tests/harness/needs.py names the same folder, which is
# outside the checkout and the home folder because root's tests run as another user.
CONDA_LIBRARIES=(rdma-core=65 ucx=1.22 libfabric=2.6)
CONDA_OPEN_MPI=openmpi=5
CONDA_MPICH=mpich=5
CONDA_PACKAGES=("${CONDA_LIBRARIES[@]}" "$CONDA_OPEN_MPI" "$CONDA_MPICH")
CONDA_FOLDER=/var/tmp/softib-conda-$EUID
CONDA_STAMP=$CONDA_FOLDER/installed
LINT_PACKAGES=("${FUZZ_PACKAGES[@]}" clang-format clang-tidy flake8 mypy shellcheck g++ libgloo-dev)

say() {
	echo "${0##*/}: $*" >&2
}

die() {
	say "$@"
	exit 1
}

# Runs a command, and shows its output only if it fails.
quietly() {
	local output
	output=$("$@" 2>&1 </dev/null) && return
	echo "$output" >&2
	die "failed: $*"
}

# Looks for what a Debian package provides, so that a copy from elsewhere counts too.
have() {
	case $1 in
	bash-completion) test -e /usr/share/bash-completion/bash_completion ;;
	binutils) command -v readelf ;;
	dapl2-utils) command -v dapltest ;;
	debootstrap) PATH=$PATH:/usr/sbin command -v debootstrap ;;
	dpkg-dev) command -v dpkg-shlibdeps ;;
	gcc-aarch64-linux-gnu) command -v aarch64-linux-gnu-gcc ;;
	python3-pytest-xdist) "$PYTHON" -c "import xdist" ;;
	busybox-static) command -v busybox && ! ldd "$(command -v busybox)" ;;
	flake8 | mypy | python3-*) "$PYTHON" -c "import ${1#python3-}" ;;
	golang-go) command -v go ;;
	graphviz) command -v dot ;;
	groff-base) command -v groff ;;
	hwloc-nox) command -v lstopo-no-graphics ;;
	ibverbs-providers) test -e /etc/libibverbs.d/siw.driver ;;
	ibverbs-utils) command -v ibv_rc_pingpong ;;
	infiniband-diags) PATH=$PATH:/usr/sbin command -v ibstat ;;
	iproute2) PATH=$PATH:/usr/sbin command -v rdma ;;
	iputils-ping) command -v ping ;;
	kmod) PATH=$PATH:/usr/sbin:/sbin command -v depmod ;;
	libc6-dev) test -e /usr/include/stdio.h ;;
	libc6-dev-arm64-cross) test -e /usr/aarch64-linux-gnu/include/stdio.h ;;
	libclang-rt-dev) compgen -G "$(clang -print-resource-dir)/lib/*/libclang_rt.fuzzer*.a" ;;
	libcmocka-dev) pkg-config --exists cmocka ;;
	libelf1) /sbin/ldconfig -p | grep -F libelf.so.1 ;;
	libfabric-bin) command -v fi_pingpong ;;
	libgloo-dev) test -e /usr/include/gloo/transport/ibverbs/device.h ;;
	libibumad-dev) pkg-config --exists libibumad ;;
	libibverbs-dev) pkg-config --exists libibverbs ;;
	libinih-dev) pkg-config --exists inih ;;
	libisal-dev) pkg-config --exists libisal ;;
	libjemalloc2) /sbin/ldconfig -p | grep -F libjemalloc.so.2 ;;
	libdw-dev) pkg-config --exists libdw ;;
	libjson-c-dev) pkg-config --exists json-c ;;
	libmnl-dev) pkg-config --exists libmnl ;;
	libmpich-dev) pkg-config --exists mpich ;;
	libncurses-dev) pkg-config --exists ncursesw ;;
	libopenmpi-dev) pkg-config --exists ompi-c ;;
	librdmacm-dev) pkg-config --exists librdmacm ;;
	libssl-dev) pkg-config --exists libcrypto ;;
	libucx-dev) pkg-config --exists ucx ;;
	libzstd-dev) pkg-config --exists libzstd ;;
	mpich) command -v mpirun.mpich ;;
	netpipe-openmpi) command -v NPopenmpi ;;
	ninja-build) command -v ninja ;;
	nftables) PATH=$PATH:/usr/sbin command -v nft ;;
	openmpi-bin) command -v ompi_info ;;
	opensm) PATH=$PATH:/usr/sbin command -v opensm ;;
	pciutils) command -v lspci ;;
	perftest) command -v ib_write_bw ;;
	procps) command -v ps ;;
	rdmacm-utils) command -v rping ;;
	qemu-system-arm) command -v qemu-system-aarch64 ;;
	qemu-system-x86) command -v qemu-system-x86_64 ;;
	ucx-utils) command -v ucx_perftest ;;
	util-linux) command -v unshare ;;
	xz-utils) command -v xz ;;
	*) command -v "$1" ;;
	esac >/dev/null 2>&1
}

missing_packages() {
	local package
	for package; do
		have "$package" || echo "$package"
	done | sort -u
}

# Installs those of the named packages that are missing.
need() {
	local missing offered=() as_root=() package
	mapfile -t missing < <(missing_packages "$@")
	((${#missing[@]})) || return 0

	have apt-get || die "install your system's equivalents of these Debian packages: ${missing[*]}"
	if ((EUID != 0)); then
		have sudo || die "run this as root first: apt-get install ${missing[*]}"
		as_root=(sudo)
	fi
	say "installing with ${as_root:+sudo }apt-get: ${missing[*]}"
	"${as_root[@]}" true || die "run this as root first: apt-get install ${missing[*]}"

	# One unreachable source fails the update, though the others may have all that is needed.
	"${as_root[@]}" apt-get -qq update >&2 || say "going on with the package lists at hand"
	# Older releases have no libclang-rt-dev: there, clang brings its files along.
	for package in "${missing[@]}"; do
		if apt-cache show "$package" >/dev/null 2>&1; then
			offered+=("$package")
		fi
	done
	quietly "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
		apt-get install -y --no-install-recommends "${offered[@]}"

	mapfile -t missing < <(missing_packages "$@")
	((${#missing[@]} == 0)) || die "apt-get could not provide: ${missing[*]}"
}

# The same, for packages that the caller can do without.
want() {
	(need "$@") || say "going on without them"
}

has_conda_packages() {
	[[ -O $CONDA_STAMP && $(<"$CONDA_STAMP") == "${CONDA_PACKAGES[*]}" ]]
}

# Debian 12 has no package of micromamba, so the user has to bring it.
check_for_micromamba() {
	has_conda_packages || have micromamba ||
		die "micromamba has to fetch ${CONDA_PACKAGES[*]}, but is not on PATH." \
			"It is one file: take bin/micromamba from conda-forge's package of that name."
}

# Installs CONDA_PACKAGES from conda-forge, unless they are there.
need_conda_packages() {
	mkdir -p "$CONDA_FOLDER"
	[[ -O $CONDA_FOLDER && ! -L $CONDA_FOLDER ]] || die "$CONDA_FOLDER belongs to another user"
	has_conda_packages && return

	check_for_micromamba
	say "installing into $CONDA_FOLDER with micromamba: ${CONDA_PACKAGES[*]}"
	rm -rf "$CONDA_STAMP" "$CONDA_FOLDER/prefix" "$CONDA_FOLDER/mpich"
	quietly micromamba create -y -p "$CONDA_FOLDER/prefix" --override-channels -c conda-forge \
		"${CONDA_LIBRARIES[@]}" "$CONDA_OPEN_MPI"
	# The two MPIs have files of the same names.
	quietly micromamba create -y -p "$CONDA_FOLDER/mpich" --override-channels -c conda-forge \
		"${CONDA_LIBRARIES[@]}" "$CONDA_MPICH"
	chmod -R a+rX "$CONDA_FOLDER"
	echo "${CONDA_PACKAGES[*]}" >"$CONDA_STAMP"
}

# Installing this package would start a service on the machine's network, so it is only unpacked.
# Call need_conda_packages first, which makes the folder.
need_node_exporter() {
	local folder=$CONDA_FOLDER/unpacked package=prometheus-node-exporter
	[[ -x $folder/usr/bin/$package ]] && return

	say "unpacking into $folder: $package"
	rm -rf "$folder"
	mkdir -m 755 "$folder"
	apt-cache show "$package" >/dev/null 2>&1 || quietly apt-get -qq update
	(cd "$folder" && quietly apt-get download "$package")
	quietly dpkg-deb --extract "$folder/$package"_*.deb "$folder"
}

# build_tree FOLDER TARGET [CMAKE_OPTION...]
# A new tree leaves the tests out, as they need more packages; after that, it keeps its options.
# SOFTIB_WERROR=ON in the environment makes warnings errors.
build_tree() {
	local tree=$CHECKOUT/$1 target=$2 options=()
	shift 2
	if [[ ! -e $tree/CMakeCache.txt ]]; then
		options+=(-G Ninja -DCMAKE_INSTALL_LIBDIR=lib -DSOFTIB_TESTS=OFF)
	fi
	if [[ -v SOFTIB_WERROR ]]; then
		options+=("-DSOFTIB_WERROR=$SOFTIB_WERROR")
	fi
	quietly cmake -S "$CHECKOUT" -B "$tree" "${options[@]}" "$@"
	quietly cmake --build "$tree" --target "$target"
}

build_fuzzers() {
	CC=clang build_tree build-fuzz tests/fuzz/all -DSOFTIB_TESTS=ON -DSOFTIB_FUZZ=ON
}

build_for_all_tests() {
	build_tree build all -DSOFTIB_TESTS=ON
	CC=gcc build_tree build-sanitize all -DSOFTIB_TESTS=ON -DSOFTIB_SANITIZE=address,undefined
	CC=gcc build_tree build-threads all -DSOFTIB_TESTS=ON -DSOFTIB_SANITIZE=thread
	build_fuzzers
}
