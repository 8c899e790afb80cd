#!/bin/sh
# Undoes scratch.sh. Any exit code but 0 takes the node out.
set -eu
echo "Wiping $CCS_DEPLOYMENT from $CCS_NODE."
