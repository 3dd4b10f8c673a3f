# @package _global_
# Table 3 with every generator. CTGAN and TVAE need the ctgan extra.
stages: [probes, discovery, risk, synthesis, report]
synthesis:
  generators: [sampler, steered, screened, paper, duplicates, class_weights, smote, ctgan, tvae, tabdiff]
