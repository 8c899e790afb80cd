# Sourced by the scripts. Sets $root, and `need core|test|dev` makes $root/.venv fit for that use.
root=$(CDPATH= cd -P -- "${BASH_SOURCE[0]%/*}/../.." && pwd)

kernel_is_edited() {
    local built=$root/.venv/kernel types
    [[ -f $built ]] || return 1
    for types in "$root"/ccs/*/*.pxd; do
        [[ $types -nt $built || ${types%.pxd}.py -nt $built ]] && return
    done
    return 1
}

need() {
    local stamp=$root/.venv/ready-$1 python
    if [[ -x $root/.venv/bin/python && -x $root/.venv/bin/ccs && -f $stamp ]] &&
        [[ $(<"$stamp") == "$root"$'\n'"$(<"$root/pyproject.toml")" ]] && ! kernel_is_edited; then
        return
    fi
    for python in python3 python3.{11..20} python; do
        if "$python" -I -c 'import sys; sys.exit(sys.version_info < (3, 11))' &>/dev/null; then
            "$python" -I "$root/scripts/lib/make_venv.py" "$1" </dev/null >&2
            return
        fi
    done
    echo "ccs needs Python 3.11 or newer, and there is none on your PATH." \
        "On a cluster, try: module avail python" >&2
    return 1
}
