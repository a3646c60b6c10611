#!/bin/sh
# Makes local stand-ins for the images that deploy/ names, from this machine's own programs.
# $1 is the build of gimbal under test.
set -eu
gimbal=${1:?give the path of gimbal}
# Never the machine's own engine.
: "${DOCKER_HOST:?name the engine}"
base=$(mktemp --directory)
trap 'rm -r -- "$base"' EXIT

add_libraries_of() {
    ldd "$1" | grep -o '/[^ ]*' | while read -r library; do
        cp --dereference --parents "$library" "$base"
    done
}

# The layout of a Debian system, so that the machine's /usr can be mounted over it.
for directory in bin lib lib64; do
    mkdir -p "$base/usr/$directory"
    ln -s "usr/$directory" "$base/$directory"
done
mkdir -m 1777 "$base/tmp"
for name in sh install ln cat haproxy; do
    program=$(command -v "$name")
    cp --dereference "$program" "$base/usr/bin/$name"
    add_libraries_of "$program"
done
add_libraries_of "$gimbal"
chmod -R a+rX "$base"

import() {
    image=$1
    shift
    tar -C "$base" -c . | docker import "$@" - "stand-in/$image"
}

import base
import haproxy --change 'USER 99' \
    --change 'CMD ["haproxy", "-W", "-db", "-f", "/usr/local/etc/haproxy/haproxy.cfg"]'

# A release build would take many minutes, so this cargo hands over the one that the tests use.
install -m 755 "$gimbal" "$base/gimbal"
printf '#!/bin/sh\ninstall -d target/release && ln -s /gimbal target/release/gimbal\n' \
    >"$base/usr/bin/cargo"
chmod 755 "$base/usr/bin/cargo"
import rust
