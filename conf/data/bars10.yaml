name: bars10
n_topics: 10
n_documents: 1000
length: 100
seed: 0
