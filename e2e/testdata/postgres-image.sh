#!/bin/sh
# Writes to $2 the root filesystem of an image that runs the PostgreSQL in the conda environment $1.
# The environment keeps its path, which is compiled into it. The shell and the C library are this machine's.
set -eu

prefix=$1
archive=$2
own=$(mktemp -d)
trap 'rm -rf "$own"' EXIT
mkdir "$own/etc"
echo 'postgres:x:1000:0::/data:/bin/sh' >"$own/etc/passwd"
chmod -R a+rX "$own/etc"
tar --create --file="$archive" --directory="$own" etc

tar --append --file="$archive" --directory=/ --mode=a+rX --exclude=helm --exclude='*.a' \
  "${prefix#/}/bin" "${prefix#/}/lib" "${prefix#/}/share"
{
  echo /bin/sh
  ldd /bin/sh "$prefix/bin/postgres" "$prefix/bin/initdb" "$prefix/bin/psql" | grep -vF "$prefix" |
    sed -n 's|^[^/]*\(/.*\) (0x.*|\1|p'
} | sort -u | cut -c 2- | tar --append --file="$archive" --directory=/ --dereference --hard-dereference --files-from=-
