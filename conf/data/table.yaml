# Your own file.
defaults: [table_schema, _self_]

# From here on, `make conf` copies the defaults of TableSettings.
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
kind: table  # the file in data/domains that reads it
name: null  # for tables and reports; by default the file's or the domain's
val_share: 0.2
test_share: 0.2  # 0 for a final model; unused in a transfer
split_seed: null  # None follows `seed`
max_rows: null  # a random sample of this many
prevalence: null  # drop positives at random, down to this share
source: null  # the domain, or a list of them, to train on; by default all but the target
target: null  # the domain, or a list of them, to test on
path: null  # a file, or a folder or pattern of parts
label: null  # with none, the autoencoder is trained alone
positive: null  # by default 1, true or yes; or a list of classes, whose names the kinds then get
negative: null  # the ordinary class, or a list of them; every other class is then a kind of case
prediction: null  # a column with a model's classes; its mistakes are then the cases
answers: []  # the files of task=search, filled in, oldest first
expected_share: null  # of cases among all rows, where most rows have no label
drop: []
id: null
group: null  # rows that share a value stay in one split
time: null  # train on the earliest rows, test on the latest
domain: null  # the column that `source` and `target` are values of
test_from: null  # rows whose `time` is this or later are the test rows
split: null  # a column that says train, val or test
weight: null  # a column that says how many rows each one stands for
max_others: null  # keep every case and this many other rows; None does so only for a huge table
entities: []  # of a log, such as its customers: each gets history columns
windows: []  # such as [1d,7d,30d]; by default they follow the log's span
label_delay: null  # how old a row is when its label is known; None keeps labels out of the history
tracked: []  # the columns whose history is made; by default those that vary
tables: {}  # related tables by name, each with a path and a key
text: []  # columns of free text, besides those that are found to be
encoder: null  # adds the meaning of the text: a model of sentence-transformers, by name or folder
vectors: null  # a .npy file with a row for each row of the table, or with no table at all
show: []  # columns of text that are only shown, and name the atoms
trust: []  # columns that nearly give the label away, and are known in time
protected: []  # never a feature; errors are reported for each of their groups
time_zone: null  # of times that state none, such as Europe/Paris
