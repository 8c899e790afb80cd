# Runs each line from the second serial port as a command. A NUL ends its output, and its status.
exec <>/dev/ttyS1 >&0
stty raw -echo
printf 'ready\0'
while IFS= read -r line; do
    (set -e; eval "eval $line") </dev/null &>/run/output
    status=$?
    printf '%s\0%d\0' "$(</run/output)" "$status"
done
