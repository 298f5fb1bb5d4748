#!/usr/bin/env bash
# Install hitl-gym outside the checkout, make the installation read-only, and run the demo from it.
# Usage: scripts/check_install.sh PYTHON wheel|git [EXTRA]. The git URL installs the last commit.
set -euo pipefail
python=$1 source=$2 extra=${3:-}
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'chmod -R u+w "$scratch"; rm -rf "$scratch"' EXIT

"$python" -m venv "$scratch/venv"
cd "$scratch"
if [ "$source" = wheel ]; then
    venv/bin/pip wheel --quiet --no-deps "$checkout"
    url=file://$(ls "$scratch"/*.whl)
else
    url=git+file://localhost$checkout
fi
venv/bin/pip install --quiet --constraint "$checkout/constraints.txt" \
    "hitl-gym${extra:+[$extra]} @ $url"
ls venv/lib/*/site-packages/hitl_{{gym,agents}/py.typed,gym/data/game_ladder.npz} > /dev/null

chmod -R a-w venv
# Permissions bind root only once it has given up the right to override them.
bound=()
[ "$(id -u)" != 0 ] || bound=(setpriv --bounding-set=-dac_override)
export XDG_CACHE_HOME=$scratch/cache
unset NUMBA_CACHE_DIR
"${bound[@]}" venv/bin/hitl-gym demo
test -s hitl-gym-demo/wheelchair.png
"${bound[@]}" venv/bin/hitl-gym evaluate hitl/Wheelchair-v0 --agents human-alone --filters none \
    --seeds 1 --episodes 10 --probes 0 --workers 1 --out comparison
test -s comparison/report.html
test -z "$(find venv -name '*.nbi')"
if [ "$extra" = agents ] || [ "$extra" = all ]; then
    "${bound[@]}" venv/bin/hitl-gym train hitl/Reachability-v0 --agent ppo --steps 4096
fi
