#!/bin/sh
# Runs after either package is installed. A gatekeeper starts its workers from the program's path,
# so an old one must not go on beside the new program. Running jobs do not notice a restart.
[ -d /run/systemd/system ] || exit 0
for unit in downbeat-gatekeeper downbeat-broker; do
    if systemctl --quiet is-active "$unit"; then
        systemctl restart "$unit" || echo "$unit did not start again: run downbeat doctor" >&2
    fi
done
