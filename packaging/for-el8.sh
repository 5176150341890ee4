#!/bin/bash
# Runs cargo so that what it builds needs only glibc 2.28, as in Enterprise Linux 8.
#   packaging/for-el8.sh cargo build --release
# On first use, micromamba installs conda-forge's GCC and that glibc in $DOWNBEAT_TOOLCHAIN.
set -euo pipefail
toolchain=${DOWNBEAT_TOOLCHAIN:-${XDG_CACHE_HOME:-$HOME/.cache}/downbeat/glibc-2.28}
tools=$toolchain/bin/x86_64-conda-linux-gnu

[[ -x $tools-gcc ]] || micromamba create --quiet --yes --prefix "$toolchain" \
    --override-channels --channel conda-forge gcc_impl_linux-64=13 sysroot_linux-64=2.28

export CC=$tools-gcc AR=$tools-ar RANLIB=$tools-ranlib
export CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=$CC
# With conda's own specs, the binary would look for its libraries in the toolchain's directory.
RUSTFLAGS="-Clink-arg=-specs=$("$CC" -print-file-name=builtin.specs)"
export RUSTFLAGS+=" --remap-path-prefix=${CARGO_HOME:-$HOME/.cargo}=cargo"
exec "$@"
