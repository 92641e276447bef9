name: batch_em_kmeans
