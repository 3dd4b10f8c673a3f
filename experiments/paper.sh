#!/usr/bin/env bash
# One command for each of the paper's tables and figures.
#
#   experiments/paper.sh table1-fraud data.root=DIR
#
# Further arguments are settings. With no data.root, each runs on a SIMULATED stand-in.
set -euo pipefail
run() { "${PYTHON:-.venv/bin/python}" -m hhsae_lightning "$@"; }

case "${1:-}" in
  table1-fraud) run -m +experiment=ieee_zero_shot ablation=full,no_l0 "${@:2}" ;;
  table1-clinical) run -m +experiment=mimic_generalization ablation=full,no_l0 "${@:2}" ;;
  table2) run +experiment=mimic_generalization "${@:2}" ;;
  table3) run -m +experiment=mimic_synthesis synthesis=benchmark ablation=full,no_l0 "${@:2}" ;;
  table4) run +experiment=mimic_generalization discovery.method=spectral discovery.membership=activation \
    discovery.enriched_only=false discovery.merge_above=1 discovery.min_lift=0 discovery.min_share=0 "${@:2}" ;;
  figure2) run +experiment=mimic_diabetes_subtypes "${@:2}" ;;
  *) echo "usage: $0 table1-fraud|table1-clinical|table2|table3|table4|figure2 [SETTING...]" >&2; exit 2 ;;
esac
