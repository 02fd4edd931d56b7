#!/usr/bin/env bash
# Installs those of Debian's packages that are missing. Users may do without them, but their tests must run in CI.
set -euo pipefail

missing=()
command -v c++ >/dev/null || missing+=(g++)
for program in verilator redis-server chromium; do
    command -v "$program" >/dev/null || missing+=("$program")
done
command -v sta >/dev/null || missing+=(opensta)
[[ -d /usr/share/fonts/truetype/dejavu ]] || missing+=(fonts-dejavu-core)
[[ -f /usr/share/qflow/tech/osu018/osu018_stdcells.lib ]] || missing+=(qflow-tech-osu018)
if ! command -v initdb >/dev/null && ! compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null; then
    missing+=(postgresql)
    # The tests start servers of their own.
    mkdir -p /etc/postgresql-common/createcluster.d
    echo 'create_main_cluster = false' >/etc/postgresql-common/createcluster.d/no-main-cluster.conf
fi

if ((${#missing[@]})); then
    apt-get update -q
    DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends "${missing[@]}"
fi
