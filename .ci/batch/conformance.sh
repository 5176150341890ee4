#!/bin/bash
# Runs the conformance suite against real batch systems that have been started (run as root):
#   conformance.sh oar slurm gridengine htcondor
# The cases mostly wait, so they all run at once.
set -euo pipefail
here=$(dirname "$(readlink -f "$0")")
cd "$here/../.."
suite() {
    cargo test --workspace --test conformance \
        --config "target.'cfg(unix)'.runner=['$here/as-griduser.sh']" \
        -- --ignored --test-threads=64 "$@"
}
suite "${@/#/real_}"
if [[ " $* " == *" slurm "* ]]; then BATCH_ACCOUNT=gridslurm suite slurm_operator; fi
