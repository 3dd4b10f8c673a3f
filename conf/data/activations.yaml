# One layer of a Hugging Face model, with a row for each token of a text. Needs the text extra.
defaults: [activations_schema, _self_]

# From here on, `make conf` copies the defaults of ActivationSettings.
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
kind: activations  # the file in data/domains that reads it
name: null  # for tables and reports; by default the file's or the domain's
val_share: 0.2
test_share: 0.2  # 0 for a final model; unused in a transfer
split_seed: null  # None follows `seed`
max_rows: null  # a random sample of this many
prevalence: null  # drop positives at random, down to this share
model: null  # its name on the hub, or its folder. Code of its own is never run.
layer: null  # the output of this block, counted from 1; by default the middle one
path: null  # a file of text, which may be compressed
tokens: 200000  # the most that are read, from the start of the file
sequence: 128  # tokens that go through the model together. The first gives no row.
