"""Topic models: latent Dirichlet allocation (Blei et al. 2003), its fitting methods and its scores."""
