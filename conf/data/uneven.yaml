name: uneven
n_topics: 10
n_documents: 3000
length: 100
seed: 0
