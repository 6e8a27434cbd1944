# shellcheck shell=bash
# Sourced by packaging/build and tests/centre/new-host, in the repository's root: makes packages of finished binaries.

packager=${PACKAGER:-The gridscope project}

# NAME BINARY ROOT: lays out the package's files under ROOT.
lay_out() {
    local name=$1 binary=$2 root=$3 file
    install -D "$binary" "$root/usr/bin/$name"
    "$binary" man "$root/usr/share/man/man1"
    gzip -9n "$root"/usr/share/man/man1/*
    for file in "bash:bash-completion/completions/$name" "zsh:zsh/site-functions/_$name" "fish:fish/vendor_completions.d/$name.fish"; do
        "$binary" completions "${file%%:*}" | install -D -m 644 /dev/stdin "$root/usr/share/${file#*:}"
    done
    install -D -m 644 -t "$root/usr/share/doc/$name" LICENSE README.md CHANGELOG.md
    install -D -m 644 -t "$root/usr/share/doc/$name/docs" docs/*
    install -D -m 644 -t "$root/usr/lib/systemd/system" "packaging/$name"/*.service
    install -D -m 644 -t "$root/etc/gridscope" "packaging/$name/etc"/*
    [ ! -d "packaging/$name/share" ] || install -D -m 644 -t "$root/usr/share/$name" "packaging/$name/share"/*
    chmod -R u=rwX,go=rX "$root"
    # It may come to hold a token, and only systemd reads it.
    chmod 600 "$root"/etc/gridscope/*.env
}

# ROOT: prints the paths of the files that an admin may edit.
settings_files() {
    (cd "$1" && find etc -type f -printf '/%p\n' | sort)
}

# NAME VERSION SUMMARY ROOT OUT COMPRESSION
pack_deb() {
    local name=$1 version=$2 summary=$3 root=$4 out=$5 compression=$6
    mkdir "$root/DEBIAN"
    cat >"$root/DEBIAN/control" <<EOF
Package: $name
Version: $version-1
Architecture: $(dpkg --print-architecture)
Maintainer: $packager
Installed-Size: $(du -sk "$root" | cut -f 1)
Depends: libc6 (>= 2.28), libgcc-s1 | libgcc1, passwd
Section: admin
Priority: optional
Description: $summary
EOF
    settings_files "$root" >"$root/DEBIAN/conffiles"
    printf '#!/bin/sh\nset -e\n[ "$1" = configure ] || exit 0\n%s\n' "$(cat "packaging/$name/after-install")" >"$root/DEBIAN/postinst"
    printf '#!/bin/sh\nset -e\n[ "$1" = remove ] || exit 0\n%s\n' "$(cat "packaging/$name/before-removal")" >"$root/DEBIAN/prerm"
    chmod 755 "$root"/DEBIAN/{postinst,prerm}
    dpkg-deb --root-owner-group "-Z$compression" --build "$root" "$out" >/dev/null
}
