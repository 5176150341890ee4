#!/bin/bash
# Makes the .deb and the RPM, for x86-64, in DIR. Needs dpkg-deb, rpmbuild, objdump and Python 3.
#   packaging/build.sh DIR [BINARY]
# Without BINARY it builds one for glibc 2.28, which needs micromamba.
set -euo pipefail
mkdir -p "${1:?usage: packaging/build.sh DIR [BINARY]}"
out=$(realpath "$1")
binary=${2:+$(realpath "$2")}
cd "$(dirname "$(readlink -f "$0")")/.."
if [[ ! $binary ]]; then
    packaging/for-el8.sh cargo build --release --locked --target-dir target/el8
    binary=$PWD/target/el8/release/downbeat
fi

umask 022
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
version=$("$binary" --version | cut -d ' ' -f 2)
glibc=$(objdump -T "$binary" | grep -oP 'GLIBC_\K[0-9.]+' | sort -V | tail -n 1)
summary="Grid meta-scheduler and co-allocator"
description="Runs one signed job across the batch systems of several institutions.
This one program is the client, the broker, a site's gatekeeper and the agent."

gather() {
    local share=$work/usr/share doc=$work/usr/share/doc/downbeat
    install -D "$binary" "$work/usr/bin/downbeat"
    "$binary" man-pages "$share/man/man1"
    gzip -9n "$share"/man/man1/*
    completions bash "$share/bash-completion/completions/downbeat"
    completions fish "$share/fish/vendor_completions.d/downbeat.fish"
    mkdir -p "$doc"
    cp -r --no-preserve=mode README.md CHANGELOG.md LICENSE docs examples "$doc"
    packaging/notices.py >"$doc/copyright"
    install -m 644 "$(rustc --print sysroot)/share/doc/rust/COPYRIGHT-library.html" "$doc/copyright-rust.html"
}

completions() {
    "$binary" completions "$1" | install -D -m 644 /dev/stdin "$2"
}

make_deb() {
    local root=$work/deb
    mkdir -p "$root/DEBIAN"
    cp -al "$work/usr" "$root"
    completions zsh "$root/usr/share/zsh/vendor-completions/_downbeat"
    install packaging/restart-servers.sh "$root/DEBIAN/postinst"
    (cd "$root" && find usr -type f -exec md5sum {} + >DEBIAN/md5sums)
    cat >"$root/DEBIAN/control" <<CONTROL
Package: downbeat
Version: $version-1
Architecture: amd64
Maintainer: The Downbeat maintainers
Installed-Size: $(du -sk "$root/usr" | cut -f 1)
Depends: libc6 (>= $glibc), libgcc-s1 | libgcc1
Section: science
Priority: optional
Description: $summary
 ${description//$'\n'/$'\n' }
CONTROL
    dpkg-deb --root-owner-group -Zgzip -z6 --build "$root" "$out"
}

make_rpm() {
    local root=$work/rpm
    mkdir "$root"
    cp -al "$work/usr" "$root"
    completions zsh "$root/usr/share/zsh/site-functions/_downbeat"
    cat >"$work/downbeat.spec" <<SPEC
Name: downbeat
Version: $version
Release: 1
Summary: $summary
License: MIT AND Apache-2.0 AND BSD-3-Clause AND ISC AND Unicode-3.0 AND Zlib AND 0BSD

%description
$description

%post -f $PWD/packaging/restart-servers.sh

%files
/usr/bin/downbeat
/usr/share/bash-completion/completions/downbeat
/usr/share/fish/vendor_completions.d/downbeat.fish
/usr/share/zsh/site-functions/_downbeat
%doc /usr/share/man/man1/*
%dir /usr/share/doc/downbeat
%doc /usr/share/doc/downbeat/*.md
%doc /usr/share/doc/downbeat/docs
%doc /usr/share/doc/downbeat/examples
%license /usr/share/doc/downbeat/LICENSE
%license /usr/share/doc/downbeat/copyright*
SPEC
    rpmbuild --quiet -bb --buildroot "$root" "$work/downbeat.spec" \
        --define "_topdir $work/top" --define "_rpmdir $out" --define "_buildhost localhost" \
        --define '_rpmfilename %%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm' \
        --define '_binary_payload w6.gzdio' --define '_build_id_links none'
}

gather
make_deb
make_rpm
