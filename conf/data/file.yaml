# Each task has its own reader of files, so there is no _target_.
name: file
path: null
holdout: 0  # the share kept from training, for a held-out score

# How the file was saved. null takes a saved model's setting, or else what is noted here.
encoding: null  # UTF-8; or cp1252, utf-16, ...
separator: null  # found; or comma, semicolon, tab, bar, space
header: null  # found; or its row's number, or none
quotes: null  # false: a quote is a character like any other
decimal: null  # point; or comma
thousands: null  # a doubtful number is refused; or point, comma, space, apostrophe, none
skip_rows: null  # row numbers to leave out
keep_rows: null  # row numbers to keep, though they look like a total or a header

# topics
column: null  # the column of text, in a table
id_column: null  # the column that names each document
stop_words: english  # or null, a list, or a file with a word a line
min_documents: null  # that a word must occur in; null: 2, or 1 below 100 documents

# poisson, chorales, hmm and simulator
columns: null  # null: all but time and sequence

# the same, where the rows are a series
time_column: null
sequence_column: null
date_format: null  # found; or as for strptime, such as %d/%m/%Y
order: null  # by the clock; or file, reversed, sorted
gaps: null  # a regular clock that skips or repeats a step stops the run; or missing, zero, keep

# images
size: null  # a side, or [height, width]; null: 32 for a folder, and unchanged for an .npz

# network
graph: null  # YAML or BIF
hidden: []  # the hidden nodes of a BIF graph
weight_column: null
