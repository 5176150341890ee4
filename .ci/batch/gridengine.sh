#!/bin/bash
# A throw-away Grid Engine cell on this machine (Debian 12, run as root): host "localhost",
# queue all.q of 16 slots, parallel environments "smp" and "mpi". griduser may create
# advance reservations.
#   gridengine.sh start | stop | env        clients need: eval "$(gridengine.sh env)"
# State lives in $BATCH_DIR and survives a stop, which deletes jobs and reservations.
# Ports: $BATCH_PORT and the next one. A qrsh called by absolute path, or outside a parallel
# job, listens on a temporary port on all interfaces; everything else stays on loopback.
set -euo pipefail
# shellcheck source=.ci/batch/common.sh
source "$(dirname "$(readlink -f "$0")")/common.sh"
dir=${BATCH_DIR:-/tmp/batch-gridengine}
port=${BATCH_PORT:-22820}
lib=/usr/lib/gridengine share=/usr/share/gridengine
export SGE_ROOT=$dir SGE_CELL=default SGE_QMASTER_PORT=$port SGE_EXECD_PORT=$((port + 1))

pid() { cat "$dir/$1"/{,*/}"$1.pid" 2>/dev/null || true; }
# A pid file counts only if that process is the right daemon and belongs to this cell.
alive() { grep -qsx "sge_$1" "/proc/$(pid "$1")/comm" && grep -qszxF "SGE_ROOT=$dir" "/proc/$(pid "$1")/environ"; }
gone() { ! alive "$1"; }
answers() { qconf -sh &>/dev/null; }
ready() { [[ -n $(qselect -q all.q 2>/dev/null) && -z $(qselect -qs u 2>/dev/null) ]]; }
drained() { [[ -z $(qstat -u '*' 2>/dev/null) ]]; }
daemon() { alive "$1" || { rm -f "$dir/$1"/{,*/}"$1.pid" && LD_PRELOAD=$dir/loopback.so "$lib/sge_$1"; }; }
# Copies "key value" lines from stdin to stdout, with the given key=value pairs replaced.
with() { local kv edits=(); for kv; do edits+=(-e "s|^${kv%%=*} .*|${kv%%=*} ${kv#*=}|"); done; sed "${edits[@]}"; }
load() { cat >"$dir/object" && qconf "$1" "$dir/object" >/dev/null; }

create_cell() {
    rm -rf spooldb
    mkdir -p default/common qmaster/job_scripts execd spooldb tmp
    ln -sfn /var/lib/gridengine/{bin,lib,util,utilbin} .
    # The daemons have no setting for a listening address, so their bind() is wrapped.
    gcc -shared -fPIC -o loopback.so -xc - <<'C'
#include <netinet/in.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>
__attribute__((constructor)) static void spare_children(void) { unsetenv("LD_PRELOAD"); }
int bind(int fd, const struct sockaddr *addr, socklen_t len) {
    if (addr->sa_family != AF_INET) return syscall(SYS_bind, fd, addr, len);
    struct sockaddr_in in = *(const struct sockaddr_in *)addr;
    in.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    return syscall(SYS_bind, fd, &in, sizeof in);
}
C
    # qrsh listens too. A job's PATH begins with its $TMPDIR, so a wrapper is linked there.
    printf '#!/bin/bash\nLD_PRELOAD=%q exec %q "$@"\n' "$dir/loopback.so" $lib/qrsh >qrsh
    printf '#!/bin/bash\nexec ln -sf %q "%s"\n' "$dir/qrsh" "\$TMPDIR" >pe_start
    chmod +x qrsh pe_start
    with admin_user=none ignore_fqdn=true spooling_params="$dir/spooldb" qmaster_spool_dir="$dir/qmaster" \
        <$share/default-bootstrap >default/common/bootstrap
    with execd_spool_dir="$dir/execd" mailer=/bin/true load_report_time=00:00:05 execd_params=INHERIT_ENV=false \
        reporting_params='accounting=true reporting=false flush_time=00:00:01 joblog=false sharelog=00:00:00' \
        <$share/default-configuration >configuration
    $lib/spoolinit berkeleydb libspoolb "$dir/spooldb" init
    $lib/spooldefaults configuration configuration
    $lib/spooldefaults complexes $share/util/resources/centry
    $lib/spooldefaults usersets $share/util/resources/usersets
    $lib/spooldefaults managers root
}

configure() {
    qconf -as localhost >/dev/null
    qconf -au griduser arusers >/dev/null
    qconf -ssconf | with schedule_interval=0:0:1 flush_submit_sec=1 flush_finish_sec=1 max_reservation=32 \
        default_duration=1:00:00 job_load_adjustments=NONE schedd_job_info=true >sched
    qconf -Msconf sched >/dev/null
    for pe in smp:\$pe_slots mpi:\$fill_up; do
        printf '%s\n' "pe_name ${pe%:*}" "allocation_rule ${pe#*:}" 'slots 9999' "start_proc_args $dir/pe_start" \
            {user_lists,xuser_lists,stop_proc_args,qsort_args}' NONE' 'control_slaves TRUE' \
            {job_is_first_task,accounting_summary}' FALSE' 'urgency_slots min' | load -Ap
    done
    qconf -sq | with qname=all.q hostlist=localhost slots=16 'pe_list=smp mpi' load_thresholds=NONE \
        tmpdir="$dir/tmp" shell=/bin/sh shell_start_mode=unix_behavior notify=00:00:05 | load -Aq
}

start() {
    ((EUID == 0)) || die "run as root"
    [[ -x $lib/sge_qmaster && -x $lib/sge_execd && -x $lib/qsub && -x /usr/bin/gcc && -f /usr/include/unistd.h ]] ||
        install_packages gridengine-{master,exec,client} gcc libc6-dev
    id griduser &>/dev/null || useradd -m -s /bin/bash griduser
    # Grid Engine cannot run on a machine whose own name does not resolve.
    getent ahostsv4 "$(hostname)" >/dev/null || echo "127.0.1.1 $(hostname)" | tee -a /etc/hosts >&2
    umask 022
    mkdir -p "$dir"
    [[ -O $dir ]] || die "$dir belongs to another user"
    cd "$dir"
    if [[ ! -e configured ]]; then stop; create_cell >create.log; fi
    # A peer's name must match the reverse look-up of its address: make every name mean localhost.
    echo localhost >default/common/act_qmaster
    echo "localhost $(hostname) $(hostname -f 2>/dev/null)" >default/common/host_aliases
    daemon qmaster
    await 60 answers || die "no qmaster; see $dir/qmaster/messages"
    if [[ ! -e configured ]]; then configure; touch configured; fi
    daemon execd
    await 60 ready || die "not ready; see $dir/execd/*/messages"
}

stop() {
    if alive qmaster && ! drained; then # jobs would outlive the daemons
        qdel -u '*' >/dev/null || true
        await 20 drained || echo "gridengine.sh: some jobs did not end" >&2
    fi
    if alive qmaster; then qrdel -u '*' &>/dev/null || true; fi # they would block the next run
    local name process
    for name in execd qmaster; do
        alive $name || continue
        process=$(pid $name)
        kill "$process"
        await 30 gone $name || kill -KILL "$process"
        await 5 test ! -e "/proc/$process" || true # until init has reaped it
    done
}

case ${1:-} in
start) start ;;
stop) stop ;;
env) for v in SGE_{ROOT,CELL,QMASTER_PORT,EXECD_PORT}; do printf 'export %s=%q\n' "$v" "${!v}"; done ;;
*) die "usage: gridengine.sh start|stop|env" ;;
esac
