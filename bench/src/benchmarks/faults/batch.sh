#!/bin/sh
# Stands before each command of the stand-in for PBS, and misbehaves as the file `mood` says.
here=${0%/*} name=${0##*/}
read -r mood <"$here/mood"
case $mood:$name in
hangs:*)
    "$here/real/$name" "$@" >"$here/answer.$$" 2>&1
    status=$?
    while read -r mood <"$here/mood" && [ "$mood" = hangs ]; do sleep 0.2; done
    cat "$here/answer.$$"
    exit $status
    ;;
lies:qsub | lies:pbs_rsub)
    "$here/real/$name" "$@" >/dev/null
    echo "$name: cannot connect to server server (errno=15010)" >&2
    exit 1
    ;;
lies:qdel) ;;
lies:qstat) "$here/real/qstat" "$@" | sed 's/"[QR]"/"F"/' ;;
forgets:qselect) ;;
forgets:qstat) "$here/real/qstat" "$@" | sed 's/"Jobs"/"Others"/' ;;
*) exec "$here/real/$name" "$@" ;;
esac
