#!/bin/sh
# Usage: interest.sh AMOUNT RATE YEARS. Each column of the task's row is also a variable.
set -eu
owed=$(awk 'BEGIN { printf "%.2f", ARGV[1] * (1 + ARGV[2]) ^ ARGV[3] }' "$@")
echo "${borrower:?} owes $owed" >"owed-$DOWNBEAT_TASK.txt"
