name: dblp
