# Adds the codes for adrenal tumours of unstated kind. Another rare disease is one such file.
defaults: [mimic, _self_]
name: mimic_broad
cases:
  icd9: ["2556", "1945", "1946", "2275", "2276", "2373", "1940", "2270", "2372"]
  icd10: [E275, C741, C754, C755, D355, D356, D446, D447, D350, D441, C749]
