"""Hidden Markov models (Rabiner 1989): their estimators, their inference, and how each method fits them."""
