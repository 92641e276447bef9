name: bbc
