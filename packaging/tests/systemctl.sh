#!/bin/bash
# Stands in for systemctl where no systemd runs. It starts a unit's own ExecStart= as its User=,
# with no environment, and as for a simple service does not wait for it. It applies no sandbox settings.
set -euo pipefail

setting() { sed -n "s/^$2=//p" "/etc/systemd/system/$1.service"; }
is-active() { [[ -s /run/$1.pid ]] && kill -0 "$(<"/run/$1.pid")" 2>/dev/null; }
restart() { stop "$1" && start "$1"; }

start() {
    local user command
    user=$(setting "$1" User)
    mapfile -t command < <(setting "$1" ExecStart | xargs -n 1)
    setsid env -i -C / PATH=/usr/sbin:/usr/bin \
        setpriv --reuid "${user:=root}" --regid "$(id -g "$user")" --init-groups "${command[@]}" \
        </dev/null &>>"/var/log/$1.log" &
    echo $! >"/run/$1.pid"
}

stop() {
    is-active "$1" || return 0
    kill "$(<"/run/$1.pid")"
    timeout 30 tail -s 0.1 -f /dev/null --pid "$(<"/run/$1.pid")"
}

case $* in
daemon-reload) exit ;;
'enable --now '*) verb=start units=("${@:3}") ;;
'--quiet is-active '*) verb=is-active units=("${@:3}") ;;
'restart '*) verb=restart units=("${@:2}") ;;
*) echo "this stand-in does not know: systemctl $*" >&2 && exit 2 ;;
esac
for unit in "${units[@]}"; do
    "$verb" "${unit%.service}"
done
