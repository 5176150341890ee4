#!/bin/bash
# A throw-away Slurm cluster on this machine (Debian 12, run as root): nodes n1..n4
# of 4 cores each, partitions "batch" (default) and "short".
#   slurm.sh start | stop | env        clients need: eval "$(slurm.sh env)"
# Without slurmdbd only root and the SlurmUser, here gridslurm, may make reservations.
# State lives in $BATCH_DIR and survives a stop, which deletes jobs and reservations.
# Ports: $BATCH_PORT and the next four. Unless the host name resolves to 127.0.0.1, a running
# srun listens on temporary ports on all interfaces; everything else stays on loopback.
set -euo pipefail
# shellcheck source=.ci/batch/common.sh
source "$(dirname "$(readlink -f "$0")")/common.sh"
dir=${BATCH_DIR:-/tmp/batch-slurm}
port=${BATCH_PORT:-22810}
operator=gridslurm
export SLURM_CONF=$dir/slurm.conf PATH=$PATH:/usr/sbin:/sbin

# The pid file $1 counts only if that process was started with a path in $dir.
alive() { [[ -s $dir/$1.pid ]] && grep -qsaF "$dir/" "/proc/$(<"$dir/$1.pid")/cmdline"; }
gone() { ! alive "$1"; }
ready() { [[ $(sinfo -hN -p batch -o %T 2>/dev/null | grep -cxE 'idle|mixed|allocated|reserved|planned') == 4 ]]; }
drained() { [[ -z $(squeue -ah 2>/dev/null) ]]; }

configure() {
    # Slurm listens everywhere or, with NoInAddrAny, on the host name's address; unless that is
    # 127.0.0.1, the latter breaks srun. So the daemons' bind() is wrapped to stay on loopback.
    gcc -shared -fPIC -o loopback.so -xc - <<'C'
#include <netinet/in.h>
#include <sys/syscall.h>
#include <unistd.h>
int bind(int fd, const struct sockaddr *addr, socklen_t len) {
    if (addr->sa_family != AF_INET) return syscall(SYS_bind, fd, addr, len);
    struct sockaddr_in in = *(const struct sockaddr_in *)addr;
    in.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    return syscall(SYS_bind, fd, &in, sizeof in);
}
C
    local listen=
    [[ $(getent ahostsv4 "$(hostname)") != '127.0.0.1 '* ]] || listen=CommunicationParameters=NoInAddrAny
    cat >"$SLURM_CONF" <<CONF
ClusterName=grid
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmctldPort=$port
$listen
SlurmUser=$operator
AuthInfo=socket=$dir/munge.sock
StateSaveLocation=$dir/state
SlurmdSpoolDir=$dir/spool/%n
SlurmctldPidFile=$dir/slurmctld.pid
SlurmdPidFile=$dir/%n.pid
SlurmctldLogFile=$dir/slurmctld.log
SlurmdLogFile=$dir/%n.log
JobCompType=jobcomp/filetxt
JobCompLoc=$dir/jobcomp.log
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,bf_interval=1,batch_sched_delay=0,bf_resolution=10
ReturnToService=2
KillWait=5
PartitionName=batch Nodes=ALL Default=YES MaxTime=1-0 DefaultTime=60
PartitionName=short Nodes=ALL MaxTime=10
CONF
    for i in 1 2 3 4; do
        echo "NodeName=n$i NodeHostname=n$i NodeAddr=127.0.0.1 Port=$((port + i))" \
            "Sockets=1 CoresPerSocket=4 ThreadsPerCore=1 RealMemory=4096"
    done >>"$SLURM_CONF"
}

start() {
    ((EUID == 0)) || die "run as root"
    { type -P slurmctld slurmd sbatch munged gcc >/dev/null && [[ -f /usr/include/unistd.h ]]; } ||
        install_packages slurmctld slurmd slurm-client munge gcc libc6-dev
    for account in griduser $operator; do id "$account" &>/dev/null || useradd -m -s /bin/bash "$account"; done
    umask 022
    mkdir -p "$dir"/state "$dir"/spool/n{1..4}
    [[ -O $dir ]] || die "$dir belongs to another user"
    cd "$dir"
    [[ -f munge.key ]] || mungekey -c -k "$dir/munge.key"
    [[ -f $SLURM_CONF ]] || configure
    touch slurmctld.log jobcomp.log
    chown $operator state slurmctld.log jobcomp.log
    alive munged || munged -S "$dir/munge.sock" --key-file="$dir/munge.key" --origin=127.0.0.1 \
        --pid-file="$dir/munged.pid" --log-file="$dir/munged.log" --seed-file="$dir/munged.seed"
    alive slurmctld || LD_PRELOAD=$dir/loopback.so slurmctld -f "$SLURM_CONF"
    for n in n{1..4}; do alive "$n" || LD_PRELOAD=$dir/loopback.so slurmd -f "$SLURM_CONF" -N "$n"; done
    await 60 ready || die "not ready; see $dir/*.log"
}

stop() {
    if alive slurmctld; then # jobs would outlive the daemons
        squeue -aho %A | xargs -r scancel || true
        await 20 drained || echo "slurm.sh: some jobs did not end" >&2
        # Reservations would block the next run.
        scontrol -o show reservation | grep -o '^ReservationName=[^ ]*' | xargs -rn1 scontrol delete || true
    fi
    for name in slurmctld n{1..4} munged; do
        alive "$name" || continue
        kill "$(<"$dir/$name.pid")"
        await 20 gone "$name" || kill -KILL "$(<"$dir/$name.pid")"
    done
}

case ${1:-} in
start) start ;;
stop) stop ;;
env) printf 'export SLURM_CONF=%q\n' "$SLURM_CONF" ;;
*) die "usage: slurm.sh start|stop|env" ;;
esac
