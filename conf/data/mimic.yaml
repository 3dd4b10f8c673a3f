# MIMIC-IV admissions. With no root, a SIMULATED stand-in.
defaults: [mimic_schema, _self_]

# From here on, `make conf` copies the defaults of MimicSettings.
sep: null
decimal: null  # point or comma; the other one may then group thousands
header: null
skip: null  # lines above the header
encoding: utf-8
sheet: null  # of a workbook; the first by default
date_format: null  # dayfirst, monthfirst, or a strptime format
categorical: []
numeric: []  # text in these columns counts as a gap
as_written: []  # in these columns, a word such as NA is a level, not a gap
quote: null  # around a cell: double, single or none
escape: null  # before a quote within quotes: backslash; by default the quote is doubled
kind: mimic  # the file in data/domains that reads it
name: null  # for tables and reports; by default the file's or the domain's
val_share: 0.2
test_share: 0.2  # 0 for a final model; unused in a transfer
split_seed: null  # None follows `seed`
max_rows: null  # a random sample of this many
prevalence: null  # drop positives at random, down to this share
root: null  # None runs on a small simulated stand-in
cases:
  icd9: ['2556', '1945', '1946', '2275', '2276', '2373']
  icd10: [E275, C741, C754, C755, D355, D356, D446, D447]
cohort: paper  # strict also drops the proxies, and picks its prefixes on training rows
proxies:
  icd9: ['405', '258']
  icd10: [I15, E31]
labs: [50912, 50971, 50931, 50882, 50885]
vitals: [220045, 220050, 220621]
limits:
  '50912': [0, 40]
  '50971': [1, 15]
  '50931': [5, 3000]
  '50882': [2, 60]
  '50885': [0, 90]
  '220045': [10, 300]
  '220050': [20, 350]
  '220052': [10, 300]
  '220621': [5, 3000]
prefixes: 20
controls: 50000
cache: null  # by default the user's cache folder
standin_rows: 6000
