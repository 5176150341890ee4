#!/bin/bash
# Installs the RPM in DIR into a root that has only Enterprise Linux 8's C library, libgcc and
# BusyBox, and runs `downbeat demo` there. Run as root, with for-el8.sh's $DOWNBEAT_TOOLCHAIN.
#   el8.sh DIR
set -euo pipefail
rpm=$(realpath "${1:?usage: el8.sh DIR}"/*.rpm)
toolchain=${DOWNBEAT_TOOLCHAIN:?}
root=$(mktemp -d)
trap 'rm -rf --one-file-system "$root"' EXIT

fail() { echo "el8.sh: $*" >&2 && exit 1; }

chmod 755 "$root"
mkdir "$root"/{bin,dev,etc,proc,tmp}
cp -a "$toolchain/x86_64-conda-linux-gnu/sysroot/lib64" "$root"
cp "$toolchain/lib/libgcc_s.so.1" "$root/lib64"
cp /bin/busybox "$root/bin"
chroot "$root" /bin/busybox --install /bin
echo 'root:x:0:0::/tmp:/bin/sh' >"$root/etc/passwd"
echo '127.0.0.1 localhost' >"$root/etc/hosts"
# No package owns those files, so rpm cannot see that they meet its needs.
rpm --root "$root" --nodeps --install "$rpm"

binary=$root/usr/bin/downbeat
newest=$(objdump -T "$binary" | grep -oP 'GLIBC_\K[0-9.]+' | sort -V | tail -n 1)
printf '%s\n' "$newest" 2.28 | sort -VC || fail "the binary needs glibc $newest"
[[ $(objdump -p "$binary") != *PATH* ]] || fail "the binary looks for libraries in a directory of its own"
[[ $(rpm -qp --requires "$rpm") == *"GLIBC_$newest"* ]] || fail "the RPM does not ask for its glibc"
[[ -s $root/usr/share/man/man1/downbeat-run.1.gz ]] || fail "the RPM has no man pages"

unshare --mount --pid --fork --kill-child env -i PATH=/usr/sbin:/usr/bin:/bin HOME=/tmp sh -ec '
    mount -t proc proc "$0/proc"
    mount --rbind /dev "$0/dev"
    exec chroot "$0" sh -ec "/lib64/libc.so.6 | grep \"version 2.28\"; downbeat demo"' "$root"
