#!/bin/bash
# Runs every command of docs/admin.md, with the .deb in DIR, in front of real Slurm. Run as root.
#   admin-guide.sh DIR
# It all happens in a throw-away copy of this machine, which systemd-nspawn boots with its own
# network and without the checkout. Slurm must be installed, as `.ci/batch/slurm.sh start` leaves it.
set -euo pipefail
# The names that the guide uses, and the account of the admin who follows it.
gate=gate.example.org broker=broker.example.org admin=gridadmin
kit=/opt/test

fail() { echo "admin-guide.sh: $*" >&2 && exit 1; }

boot_copy() {
    local checkout layers=$1 root=$1/root packages=$2
    checkout=$(realpath "$(dirname "$(readlink -f "$0")")/../..")
    mount -t tmpfs layers "$layers"
    mkdir -m 755 "$layers"/{upper,work,root}
    mount -t overlay machine -o "lowerdir=/,upperdir=$layers/upper,workdir=$layers/work" "$root"
    # With no units of its own, the copy starts none of this machine's services.
    rm -rf "$root"/{etc/grid-security,etc/downbeat,var/lib/downbeat} "$root"/etc/systemd/system/*
    install -D -t "$root$kit" "$0" "$checkout"/.ci/batch/{common,slurm}.sh "$packages"/*.deb
    sed -n '/^```sh$/,/^```$/{/^```/!p}' "$checkout/docs/admin.md" >"$root$kit/guide.sh"
    cat >"$root/etc/systemd/system/admin-guide.service" <<UNIT
[Unit]
Wants=dbus.service
SuccessAction=exit
FailureAction=exit
[Service]
Type=oneshot
ExecStart=$kit/admin-guide.sh --follow
StandardOutput=file:$kit/log
TimeoutStartSec=3min
TimeoutStopSec=2
UNIT
    # A console that nobody reads would fill up, and stop systemd.
    timeout --signal KILL 4m systemd-nspawn --quiet --register=no --keep-unit --link-journal=no \
        --console=read-only --private-network --directory "$root" --hostname $gate --tmpfs "$checkout" \
        --boot -- --unit=admin-guide.service </dev/null >"$layers/console" || tail "$layers/console"
    cat "$root$kit/log"
    grep -q '^The admin guide works' "$root$kit/log"
}

# What the guide starts from: a submit host with two names, and an account that may use sudo.
furnish() {
    ip address add 127.0.0.2 dev lo # Slurm resolves no name on a machine that has only 127.0.0.1.
    hostname $gate
    echo "127.0.0.1 localhost $gate ${gate%%.*} $broker" >/etc/hosts
    BATCH_DIR=/run/slurm $kit/slurm.sh start
    ln -sf /run/slurm/slurm.conf /etc/slurm/slurm.conf
    useradd -m -s /bin/bash $admin
    echo "$admin ALL=(ALL) NOPASSWD: ALL" >/etc/sudoers.d/$admin
    install -m 644 $kit/*.deb /home/$admin
}

expect() {
    "${@:2}" >/dev/null || fail "it is not so that $1"
}

as_admin() { runuser -l $admin -c "set -o pipefail; export DOWNBEAT_URL=https://$broker:8443; $1"; }
property() { systemctl show --value --property "$1" "$2"; }

listens_as() {
    [[ $(ss -Hltne "sport = $1") == *" uid:$(id -u "$2") "* ]]
}

outlive_the_servers() {
    as_admin "mkfifo gate"
    as_admin "downbeat run -- cat /home/$admin/gate | grep -x survived" &
    exec 3>"/home/$admin/gate" # This returns when the job runs.
    systemctl reload downbeat-{gatekeeper,broker}
    systemctl kill --kill-whom=main --signal=KILL downbeat-{gatekeeper,broker}
    echo survived >&3
    exec 3>&-
    expect "a job outlives both servers, and systemd brings them back" wait $!
}

follow() {
    [[ $(systemd-detect-virt) == systemd-nspawn && $0 == "$kit"/* ]] ||
        fail "this changes the machine, so it runs only in the copy"
    trap '(($? == 0)) || { tail -n 15 /run/slurm/slurmctld.log; journalctl -n 40 -u "downbeat-*"; }' EXIT
    furnish
    runuser -l $admin -c "bash -eux -o pipefail $kit/guide.sh" | tee $kit/printed
    expect "the job printed its account, site and Slurm job" grep -E "^$admin at north in Slurm job [0-9]+$" $kit/printed
    local job
    job=$(grep -oPm 1 'in Slurm job \K[0-9]+' $kit/printed)
    expect "Slurm ran that job as the user" grep "^JobId=$job UserId=$admin(.* JobState=COMPLETED" /run/slurm/jobcomp.log
    expect "the broker has it as done" as_admin "downbeat status last --json | jq -e '.state == \"done\"'"
    expect "an unprivileged daemon has port 2119" listens_as 2119 downbeat
    expect "an unprivileged broker has port 8443" listens_as 8443 downbeat-broker
    for unit in downbeat-{gatekeeper,broker}; do
        expect "the upgrade restarted $unit" test "$(readlink "/proc/$(property MainPID "$unit")/exe")" = /usr/bin/downbeat
        expect "$unit has not failed" test "$(property NRestarts "$unit")" = 0
    done
    outlive_the_servers
    expect "there are man pages" grep -e --walltime <(man downbeat-run)
    expect "OpenSSL's notice is there" grep ^openssl-src /usr/share/doc/downbeat/copyright
    dpkg --purge downbeat
    expect "removal leaves the records" test -d /var/lib/downbeat/broker/store
    echo "The admin guide works, in $SECONDS s."
}

case ${1:?usage: admin-guide.sh DIR} in
--copy) boot_copy "${@:2}" ;;
--follow) follow ;;
*)
    layers=$(mktemp -d)
    trap 'rmdir "$layers"' EXIT
    unshare --mount --pid --fork --mount-proc --kill-child "$0" --copy "$layers" "$1"
    ;;
esac
