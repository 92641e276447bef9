name: svi_kmeans
