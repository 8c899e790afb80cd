#!/bin/sh
# The set-up script of site.toml's deployment. A real one would mount, flash or reboot something.
set -eu
echo "Making a scratch file system on $CCS_NODE for request $CCS_JOB_ID."
