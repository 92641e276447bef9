name: coin
