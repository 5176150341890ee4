#!/bin/sh
# One process of a campaign's job: job.sh SECONDS ok|fails|fails-once [INPUT OUTPUT]
# Times are the machine's uptime, which no faked clock changes.
here=${0%/*} code=0
read -r began _ </proc/uptime
slot=$DOWNBEAT_JOB,${DOWNBEAT_STEP-},${DOWNBEAT_TASK-0},${DOWNBEAT_RANK-0}
run=$slot,$DOWNBEAT_SITE,$began,$$
echo "$run" >>"$here/ledger"
echo "$run"
[ "$1" = 0 ] || sleep "$1" || exit
case $2 in
fails) code=3 ;;
fails-once) [ -e "$here/marks/$slot" ] || { : >"$here/marks/$slot" && code=3; } ;;
esac
[ $# = 2 ] || { cat "$3" && echo "$run"; } >"$4" 2>/dev/null || code=4
read -r ended _ </proc/uptime
echo "$run $ended $code" >>"$here/ledger"
exit $code
