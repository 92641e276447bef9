#!/usr/bin/env bash
# Installs otpdag with no extras, from a wheel and from a git URL, and makes Table 1 outside the checkout.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"${PYTHON:-python3}" -m venv env
env/bin/pip install --quiet "${TORCH:-torch}"
env/bin/pip wheel --quiet --no-deps --wheel-dir wheels "$checkout"
for source in wheels/otpdag-*.whl "git+file://$checkout"; do
  env/bin/pip install --quiet "$source"
  env/bin/otpdag -m experiment=table1 budget=smoke
  env/bin/otpdag-report table1 >/dev/null
  test -s results/tables/table1.csv
  env/bin/pip uninstall --quiet --yes otpdag
  rm -r results
  echo "Installs and runs from $source"
done
