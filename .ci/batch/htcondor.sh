#!/bin/bash
# A throw-away HTCondor pool on this machine (Debian 12, run as root): one partitionable
# slot of 16 cores, vanilla and parallel universes.
#   htcondor.sh start | stop | env        clients need: eval "$(htcondor.sh env)"
# State lives in $BATCH_DIR and survives a stop; programs in $HTCONDOR_PREFIX. Port: $BATCH_PORT.
set -euo pipefail
# shellcheck source=.ci/batch/common.sh
source "$(dirname "$(readlink -f "$0")")/common.sh"
dir=${BATCH_DIR:-/tmp/batch-htcondor}
port=${BATCH_PORT:-22830}
prefix=${HTCONDOR_PREFIX:-$dir/dist}
export CONDOR_CONFIG=$dir/condor_config PATH=$PATH:/usr/sbin:/sbin
bin=$prefix/bin

# The pid file counts only if that process was started with a path in $dir.
alive() { [[ -s $dir/log/master.pid ]] && grep -qsaF "$dir/" "/proc/$(<"$dir/log/master.pid")/cmdline"; }
gone() { ! alive; }
ready() { "$bin/condor_q" -allusers &>/dev/null && [[ $("$bin/condor_status" -af TotalCpus 2>/dev/null) == 16* ]]; }
drained() { [[ -z $("$bin/condor_q" -allusers -af ClusterId 2>/dev/null) ]]; }

# Debian 12 has no HTCondor, and conda-forge's build leaves out the daemons. So unpack
# Debian 13's package, with the libraries it needs, into $prefix and link it to those.
unpack() {
    if ! type -P patchelf >/dev/null; then
        apt-get -qq update
        DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 install patchelf
    fi
    local apt=$prefix/apt root=$prefix/root mirror options libc file
    mkdir -p "$apt"/{lists,archives}/partial "$root"
    # shellcheck disable=SC2016 # $(REPO_URI) is apt's syntax
    mirror=${DEBIAN_MIRROR:-$(apt-get indextargets --no-release-info --format '$(REPO_URI)' 'Release: bookworm' | sed -n 1p)}
    [[ $mirror ]] || die "set DEBIAN_MIRROR to the address of a Debian mirror"
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" >"$apt/sources.list"
    : >"$apt/status"
    options=(-qq -o Dir::State="$apt" -o Dir::State::status="$apt/status" -o Dir::Cache="$apt"
        -o Dir::Etc::sourcelist="$apt/sources.list" -o Dir::Etc::sourceparts=-)
    apt-get "${options[@]}" update
    apt-get "${options[@]}" install --download-only --no-install-recommends condor
    for file in "$apt"/archives/*.deb; do dpkg -x "$file" "$root"; done
    libc=$(dirname "$root"/usr/lib/*/libc.so.6)
    for file in "$root"/usr/{bin/condor_,sbin/condor_,libexec/condor/}*; do
        if [[ ! -f $file ]] || ! patchelf --print-interpreter "$file" &>/dev/null; then continue; fi
        [[ -L $file ]] || patchelf --set-interpreter "$libc"/ld-linux*.so.? --force-rpath --set-rpath "$libc:$root/usr/lib" "$file"
    done
    rm -r "$apt"
    mkdir "$bin" # only HTCondor's own programs go on the PATH
    ln -s "$root"/usr/{,s}bin/condor_* "$bin"
}

configure() {
    cat >"$CONDOR_CONFIG" <<CONF
RELEASE_DIR = $prefix/root/usr
LOCAL_DIR = $dir
CONDOR_IDS = $(id -u daemon).$(id -g daemon)
CONF
    cat >>"$CONDOR_CONFIG" <<'CONF'
LIBEXEC = $(RELEASE_DIR)/libexec/condor
ETC = $(LOCAL_DIR)/etc
LOCAL_CONFIG_DIR =
DAEMON_LIST = MASTER COLLECTOR NEGOTIATOR SCHEDD STARTD
# Loopback only; clients are identified by their Unix account.
NETWORK_HOSTNAME = localhost
NETWORK_INTERFACE = 127.0.0.1
BIND_ALL_INTERFACES = false
ENABLE_IPV6 = false
CONDOR_HOST = 127.0.0.1
UID_DOMAIN = localhost
FILESYSTEM_DOMAIN = localhost
TRUST_UID_DOMAIN = true
SEC_DEFAULT_AUTHENTICATION = REQUIRED
SEC_DEFAULT_AUTHENTICATION_METHODS = FS
ALLOW_READ = *
ALLOW_WRITE = */127.0.0.1
ALLOW_DAEMON = condor@*/127.0.0.1 daemon@*/127.0.0.1 root@*/127.0.0.1
ALLOW_NEGOTIATOR = $(ALLOW_DAEMON)
ALLOW_ADMINISTRATOR = $(ALLOW_DAEMON)
# No reports, mail, URL transfers, container probes, kernel tuning or cgroups.
CONDOR_DEVELOPERS = NONE
CONDOR_DEVELOPERS_COLLECTOR = NONE
MAIL = /bin/true
SENDMAIL = /bin/true
ENABLE_URL_TRANSFERS = false
DOCKER =
SINGULARITY =
ENABLE_KERNEL_TUNING = false
BASE_CGROUP =
MOUNT_UNDER_SCRATCH =
RUNBENCHMARKS = false
NUM_CPUS = 16
MEMORY = 16384
NUM_SLOTS_TYPE_1 = 1
SLOT_TYPE_1 = 100%
SLOT_TYPE_1_PARTITIONABLE = true
DedicatedScheduler = "DedicatedScheduler@localhost"
STARTD_ATTRS = DedicatedScheduler
UNUSED_CLAIM_TIMEOUT = 5
DEDICATED_SCHEDULER_DELAY_FACTOR = 1
NEGOTIATOR_INTERVAL = 2
NEGOTIATOR_MIN_INTERVAL = 1
NEGOTIATOR_CYCLE_DELAY = 1
SCHEDD_INTERVAL = 2
SCHEDD_MIN_INTERVAL = 1
UPDATE_INTERVAL = 2
PERIODIC_EXPR_INTERVAL = 1
MachineMaxVacateTime = 5
CONF
    echo "COLLECTOR_HOST = 127.0.0.1:$port"$'\n'"SHARED_PORT_PORT = $port" >>"$CONDOR_CONFIG"
}

start() {
    ((EUID == 0)) || die "run as root"
    id griduser &>/dev/null || useradd -m -s /bin/bash griduser
    umask 022
    mkdir -p "$dir" "$prefix"
    [[ -O $dir && -O $prefix ]] || die "$dir or $prefix belongs to another user"
    cd "$dir"
    [[ -x $bin/condor_master ]] || unpack
    install -d -o daemon -g daemon log spool execute
    install -d -m 700 etc etc/{passwords,tokens}.d
    [[ -f $CONDOR_CONFIG ]] || configure
    alive || "$bin/condor_master" -pidfile "$dir/log/master.pid"
    await 90 ready || die "not ready; see $dir/log"
}

stop() {
    alive || return 0
    if ! drained; then # a restart would run them again
        "$bin/condor_rm" -all >/dev/null || true
        await 20 drained || echo "htcondor.sh: some jobs did not end" >&2
    fi
    kill -QUIT "$(<"$dir/log/master.pid")" # fast shutdown; the master ends its children first
    await 60 gone || die "the master did not stop"
}

case ${1:-} in
start) start ;;
stop) stop ;;
env) printf 'export CONDOR_CONFIG=%q PATH=%q:"%s"\n' "$CONDOR_CONFIG" "$bin" "\$PATH" ;;
*) die "usage: htcondor.sh start|stop|env" ;;
esac
