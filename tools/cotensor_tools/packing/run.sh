#!/bin/sh
# Builds the accelerator with Verilator 5, and runs each line of cases.txt: a name, the cycles that it must take, and
# the arguments that testbench.h describes. It writes only to a temporary folder.
#
#   sh run.sh [OPTIONS FOR VERILATOR]
set -eu
here=$(CDPATH= cd -- "$(dirname -- "$0")" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp "$here/../rtl/design.v" "$here/testbench.h" "$here/verilator.cpp" "$work"
cd "$work"
verilator --cc --exe --build -j 0 --prefix Vtop --top-module cotensor_accelerator -Wno-fatal -Wno-lint \
    --x-initial unique -CFLAGS "-std=c++17 -DBUS_BYTES=@BUS_BYTES@" "$@" design.v verilator.cpp >log 2>&1 ||
    { cat log >&2; exit 2; }

status=0
while read -r name cycles program loads executes stores start stop rest; do
    cat "$here/$name.image" >image
    report=$(obj_dir/Vtop image "$program" "$loads" "$executes" "$stores" "$start" "$stop" $rest </dev/null)
    tail -c "+$((start + 1))" image | head -c "$((stop - start))" >output
    if [ "${report#*\"counters\": \[$cycles,}" = "$report" ]; then
        echo "FAIL $name: it should end after $cycles cycles, and gave $report"
        status=1
    elif ! cmp -s output "$here/$name.expected"; then
        echo "FAIL $name: the output differs"
        status=1
    else
        echo "PASS $name: $((stop - start)) bytes of output in $cycles cycles"
    fi
done <"$here/cases.txt"
exit $status
