#!/bin/sh
# Adds a line to a controller's unit, unless its CA has a certain name.
set -eu
unit=$1 ca=$2 name=$3 line=$4

if [ ! -f "$unit" ] || [ ! -f "$ca" ] || grep -qxF -e "$line" "$unit"; then exit 0; fi
if sed '/^-/d' "$ca" | base64 -d | grep -qaF -e "$name"; then exit 0; fi
printf '\n[Service]\n%s\n' "$line" >>"$unit"
systemctl daemon-reload
