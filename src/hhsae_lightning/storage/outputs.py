"""What each table and each scored column holds. `make docs` prints these, and a test keeps them complete."""

RUN_TABLES = {
    "modules": "the kinds, with their names, rules and figures",
    "members": "each case and each row in a kind, with its `risk`, `reasons` and `why_no_kind`",
    "alerts": "the same for the riskiest held-out rows",
    "questions": "the report's questions, as `task=ask` or `task=search` writes them",
    "typical_cases": "each kind's most typical cases",
    "module_features": "each kind's typical values",
    "profiles": "each kind's main atoms, and the values that drive them"
    ", with `atom_weight`, `atom_share`, `feature_weight`, `fires_in_module` and `fires_elsewhere`",
    "motifs": "the motifs of each kind",
    "affinity": "how much two motifs fire together",
    "atoms": "each atom's `name`, the `share` of rows on which it fires, and its `lift`",
    "atom_rows": "the rows on which each atom is strongest",
    "module_motifs": "with no label: each motif's module, name and share of the rows",
    "motif_atoms": "with no label: each motif's atoms and their weights",
    "risk": "the score beside its baselines, with intervals",
    "risk_curves": "the points of the score's figures",
    "column_curves": "the score's curve for each main column",
    "alert_budget": "the cases among the riskiest rows",
    "cases": "worked cases, with their terms and reasons",
    "costs": "the held-out cost at each threshold",
    "module_costs": "each kind's misses and false alarms, and their cost",
    "protected": "the share flagged and the error rates in each protected group",
    "proxies": "the features that stand in for a protected column",
    "gaps": "the columns in which a blank lowers the risk much",
    "tiers": "each probe's AUC, and its `gain` over the context (the paper's Table 1)"
    ", by `features`, `probe`, `fit_on` and `evaluated_on`",
    "contrasts": "the synergy gain, the denoising delta and the gain over raw features",
    "invisible": "the cases that the motifs' probe finds and loses (Table 2)",
    "invisible_motifs": "the motifs of the cases that it finds",
    "subtypes": "the agreement with `subtypes.truth`, as `ari` and `nmi`"
    ", and for the kinds as `f1`, `rule_f1` and `precision`",
    "subtype_matches": "each kind's commonest true value",
    "subtype_clusters": "the clusters of Figure 2",
    "map": "the points of the map of rows",
    "subtype_map": "the points of Figure 2",
    "relations": "what synthetic rows keep",
    "synthesis": "what each generator adds to each classifier (Table 3)"
    ": `auc`, `auprc`, `recall_at_90`, `best_f1`, `delta_auprc`, `delta_relative`, "
    "and the sampler's `mix` and `seen_gain`",
    "fidelity": "how like real rows each generator's are, and how close to them"
    ": `column_shapes`, `correlation_error`, `detection_auc`, `exact_copies`, `closest_distance`, "
    "`closest_distance_real`, `broken_relations`, `fit_seconds` and `sample_seconds`",
    "distributions": "histograms of real and synthetic rows",
    "training": "the losses of each `phase` and epoch",
    "columns": "how each column was read",
    "flow": "how a built-in cohort was selected",
}

CHECK_TABLES = {
    "verdicts": "each `subject`, with its `verdict`, `reason`, `advice` and `command`",
    "summary": "the `expected` cases and, with labels, those `seen`, `auc`, `auprc`, `calibration_error` and "
    "`unexplained_share`",
    "modules": "each kind's `verdict`, `rule_verdict` and figures",
    "groups": "the summary for each group of `by`",
    "group_modules": "each kind's figures for each group",
    "periods": "the summary for each period",
    "period_modules": "each kind's figures for each period",
    "calibration": "the mean risk and the share of cases, by tenths of the rows",
    "drift": "each column's and atom's population stability index",
    "candidates": "groups of unusual rows, each with a rule",
    "candidate_rows": "the rows of those groups",
    "members": "as in a run",
    "protected": "as in a run",
    "proxies": "as in a run",
}

SCORED_COLUMNS = {
    "module": "the number of the row's kind, or empty",
    "module_name": "its name",
    "evidence": "the three values that do most for that kind",
    "module_confidence": "the chance of that kind, if the row is a case",
    "risk": "the chance that the row is a case",
    "logit": "the logarithm of its odds",
    "flagged": "with a threshold: whether the risk reaches it",
    "reason_N": "for N from 1 to 3, the values that raise the risk most",
    "reason_N_column": "that value's column",
    "reason_N_effect": "its part of the logit, against the average row",
    "unusual": "the share of training rows that are more ordinary than this one",
    "unusual_columns": "the values that make a very unusual row so",
    "alert": "with `budget`: whether the row is among those to look at",
    "alert_rank": "its place among them",
    "expected_loss": "with `value`: the risk times that column",
}
