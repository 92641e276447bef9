name: 20news
