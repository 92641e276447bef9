# Each task has its own reader of files, so there is no _target_.
name: file
path: null
holdout: 0  # the share kept from training, for a held-out score
decimal: point  # or comma

# topics
column: null  # the column of text, in a table
stop_words: english  # or null
min_documents: null  # that a word must occur in; null: 2, or 1 below 100 documents

# poisson and chorales
columns: null  # null: all but time and sequence
time_column: null
sequence_column: null

# images
size: null  # a side, or [height, width]; null: 32 for a folder, and unchanged for an .npz

# network
graph: null  # YAML or BIF
hidden: []  # the hidden nodes of a BIF graph
