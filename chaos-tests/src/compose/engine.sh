#!/bin/bash
# Runs a Docker engine until standard input ends. Prints a process in the engine's namespaces, then
# the directory that holds its socket, log and data.
#
# The engine has its own network, mounts and processes. So it cannot touch the machine's firewall or
# reach any other host, and its containers and mounts end with its first process.
#
# The clean-up runs as root. It is given no path and searches for no name: it removes only what a
# mktemp or mkdir below has just made.
set -euo pipefail
if (($# > 0)); then
    echo "$0 takes no arguments" >&2
    exit 2
fi

root=$(mktemp --directory --tmpdir gimbal-docker-XXXXXXXXXX)
readonly root name=${root##*/}
cgroups=()

clean_up() {
    set +e
    local attempt cgroup left
    # The shell would report the kill, and each attempt its failure.
    exec 3>&2 2>/dev/null
    # Only a job that still runs, since the id of one that has ended may be another's by now.
    jobs -pr | xargs --no-run-if-empty kill -s KILL
    for ((attempt = 0; attempt < 300; attempt++)); do
        left=()
        for cgroup in "${cgroups[@]}"; do
            # With version 1 of cgroups, a paused container does not die.
            find "$cgroup" -name freezer.state -exec sh -c 'echo THAWED >"$1"' sh {} \;
            find "$cgroup" -depth -type d -exec rmdir {} +
            if [[ -d $cgroup ]]; then left+=("$cgroup"); fi
        done
        cgroups=("${left[@]}")
        if ((${#cgroups[@]} == 0)) && rm -rf --one-file-system -- "$root"; then return; fi
        sleep 0.1
    done
    echo "could not remove $root ${cgroups[*]}" >&3
}
trap clean_up EXIT
trap '' HUP INT PIPE TERM

# Makes the cgroups that a relative --cgroup-parent means, which keeps the containers within the
# limits of whoever runs the test: below this process's own, or with version 2 beside it.
make_cgroups() {
    local members parent
    while IFS= read -r -d '' members; do
        parent=${members%/*}
        if [[ -e /sys/fs/cgroup/cgroup.controllers && $parent != /sys/fs/cgroup ]]; then
            parent=${parent%/*}
        fi
        mkdir "$parent/$name"
        cgroups+=("$parent/$name")
    done < <(grep -rlxZ --include=cgroup.procs "$$" /sys/fs/cgroup 2>/dev/null)
}

# Only unshare calls this, so these mounts and routes cannot land on the machine itself.
run_engine() {
    local root=$1 name=$2
    mount -t tmpfs tmpfs /run
    if [[ -d /etc/docker ]]; then mount -t tmpfs tmpfs /etc/docker; fi
    # Or containerd would make a directory there.
    if [[ -d /opt ]]; then mount -o rbind,ro /opt /opt; fi
    ip link set lo up
    # Lookups that Docker cannot answer itself get no answer, which is the slowest way to fail.
    ip route add blackhole 192.0.2.53
    exec dockerd --data-root "$root/data" --exec-root /run/docker --host "unix://$root/socket" \
        --dns 192.0.2.53 --exec-opt native.cgroupdriver=cgroupfs --cgroup-parent "$name"
}

make_cgroups
path=$(realpath -- "$root")
unshare --net --mount --propagation private --pid --fork --kill-child --mount-proc \
    bash -ec "$(declare -f run_engine); run_engine \"\$@\"" bash "$path" "$name" \
    </dev/null >"$root/engine.log" 2>&1 &
printf '%s\n' "$!" "$path"
read -r _ || true
