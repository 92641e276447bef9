name: paper_counts
