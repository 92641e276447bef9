name: batch_em
