#!/bin/sh
# Removes @NAME@, its data, and all else that kindlike put on this host. It does not tell the cluster:
# where that still runs, use "kindlike delete node" instead.
set -eu

killall=/usr/local/bin/@NAME@-killall.sh
# What this script prints as output is shown to the user, as what was left.
if [ -x "$killall" ]; then "$killall" 0 >&2; fi
exec /usr/local/bin/kindlike-agent reset-host "$@"
