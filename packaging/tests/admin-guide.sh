#!/bin/bash
# Runs every command of docs/admin.md, with the .deb in DIR, in front of real Slurm. Run as root.
#   admin-guide.sh DIR
# It all happens in a throw-away copy of this machine, with its own network and processes and
# without the checkout. systemctl.sh stands in for systemd; nothing else is faked. Slurm must be
# installed, as `.ci/batch/slurm.sh start` leaves it.
set -euo pipefail
# The names that the guide uses, and the account of the admin who follows it.
gate=gate.example.org broker=broker.example.org admin=gridadmin

fail() { echo "admin-guide.sh: $*" >&2 && exit 1; }

copy_machine() {
    local checkout layers=$1 root=$1/root packages=$2
    checkout=$(realpath "$(dirname "$(readlink -f "$0")")/../..")
    mount -t tmpfs layers "$layers"
    mkdir -m 755 "$layers"/{upper,work,root}
    mount -t overlay machine -o "lowerdir=/,upperdir=$layers/upper,workdir=$layers/work" "$root"
    mount -t proc proc "$root/proc"
    for it in dev sys; do mount --rbind "/$it" "$root/$it"; done
    for it in /run /tmp "$checkout"; do
        mkdir -p "$root$it"
        mount -t tmpfs -o mode=755 empty "$root$it"
    done
    chmod 1777 "$root/tmp"
    rm -rf "$root"/{etc/grid-security,etc/downbeat,var/lib/downbeat}
    mkdir -p "$root"/run/{test,systemd/system}
    cp "$0" "$checkout"/.ci/batch/{common,slurm}.sh "$packages"/*.deb "$root/run/test"
    sed -n '/^```sh$/,/^```$/{/^```/!p}' "$checkout/docs/admin.md" >"$root/run/test/guide.sh"
    install "$checkout/packaging/tests/systemctl.sh" "$root/usr/bin/systemctl"
    exec env -i PATH=/usr/sbin:/usr/bin chroot "$root" /run/test/admin-guide.sh --follow
}

# What the guide starts from: a submit host with two names, and an account that may use sudo.
furnish() {
    ip link set lo up
    ip address add 127.0.0.2 dev lo # Slurm resolves no name on a machine that has only 127.0.0.1.
    hostname $gate
    echo "127.0.0.1 localhost $gate ${gate%%.*} $broker" >/etc/hosts
    BATCH_DIR=/run/slurm /run/test/slurm.sh start
    ln -sf /run/slurm/slurm.conf /etc/slurm/slurm.conf
    useradd -m -s /bin/bash $admin
    echo "$admin ALL=(ALL) NOPASSWD: ALL" >/etc/sudoers.d/$admin
    install -m 644 /run/test/*.deb /home/$admin
}

expect() {
    "${@:2}" >/dev/null || fail "it is not so that $1"
}

listens_as() {
    [[ $(ss -Hltne "sport = $1") == *" uid:$(id -u "$2") "* ]]
}

follow() {
    (($$ == 1)) || fail "this changes the machine, so it runs only in the copy"
    trap '(($? == 0)) || tail -n 15 /run/slurm/slurmctld.log /var/log/downbeat-*.log' EXIT
    furnish
    runuser -l $admin -c 'bash -eux -o pipefail /run/test/guide.sh' </dev/null | tee /run/test/printed
    expect "the job printed its account, site and Slurm job" grep -E "^$admin at north in Slurm job [0-9]+$" /run/test/printed
    local job
    job=$(grep -oPm 1 'in Slurm job \K[0-9]+' /run/test/printed)
    expect "Slurm ran that job as the user" grep "^JobId=$job UserId=$admin(.* JobState=COMPLETED" /run/slurm/jobcomp.log
    expect "the broker has it as done" runuser -l $admin -c "downbeat status last --json --url https://$broker:8443 | jq -e '.state == \"done\"'"
    expect "an unprivileged daemon has port 2119" listens_as 2119 downbeat
    expect "an unprivileged broker has port 8443" listens_as 8443 downbeat-broker
    for unit in downbeat-{gatekeeper,broker}; do
        expect "the upgrade restarted $unit" test "$(readlink "/proc/$(<"/run/$unit.pid")/exe")" = /usr/bin/downbeat
    done
    expect "there are man pages" grep -e --walltime <(man downbeat-run)
    expect "OpenSSL's notice is there" grep ^openssl-src /usr/share/doc/downbeat/copyright
    dpkg --purge downbeat
    expect "removal leaves the records" test -d /var/lib/downbeat/broker/store
    echo "The admin guide works, in $SECONDS s."
}

case ${1:?usage: admin-guide.sh DIR} in
--copy) copy_machine "${@:2}" ;;
--follow) follow ;;
*)
    layers=$(mktemp -d)
    trap 'rmdir "$layers"' EXIT
    timeout --signal KILL 10m unshare --mount --net --uts --ipc --pid --fork --kill-child "$0" --copy "$layers" "$1"
    ;;
esac
