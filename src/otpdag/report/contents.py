"""The report's table of contents, which gives each table and figure a title and says what it shows."""

# In the paper's order. Each is a title, and a sentence for a reader who has not seen the paper.
PAPER = {
    "figure1": (
        "Figure 1: A graph and its backward maps",
        "A backward map takes an observed node to its parents. The method learns these maps beside the model.",
    ),
    "figure2": ("Figure 2: The three applications", "These are the graphs that the code trains, drawn from its runs."),
    "figure3": (
        "Figure 3: Topics that are bars",
        "Each true topic is one row or column of a grid of words, so the eye can judge an estimate. The supplement's "
        "Figure 2 does the same with 30 topics.",
    ),
    "table1": (
        "Table 1: Recovering known topics",
        "Each method fits a corpus that was drawn from bars, and its topics are compared with the true ones.",
    ),
    "figure4": ("Figure 4: Topics during training", "The estimated bars are shown at five points of one run."),
    "table2": (
        "Table 2: Topics of real corpora",
        "Coherence says how often a topic's top words occur together. Diversity is the share of top words that no two "
        "topics have in common.",
    ),
    "table3": (
        "Table 3: The rates of a Poisson hidden Markov model",
        "A series of 200 counts has four rates. Each method estimates them, given the chance p that a state lasts.",
    ),
    "figure5": (
        "Figure 5: Segmenting the counts, and modelling Bach's chorales",
        "Part (a) shows the state that each count is given. Part (b) shows time and test loss against the number of "
        "states.",
    ),
    "table4": (
        "Table 4: Discrete codes for images",
        "Each image is reduced to 64 codes out of 512, and rebuilt from them. Perplexity is the number of codes in "
        "effective use. The supplement's Figure 3 shows the rebuilt images.",
    ),
    "theorem": (
        "Theorem 1, checked on small graphs",
        "The theorem says that the least value of the paper's objective J is the transport cost from data to model.",
    ),
    "mixture": (
        "The final version's mixture of Gaussians",
        "Two means are estimated while the variances or the weights are held at wrong values.",
    ),
}
STUDIES = {
    "versus": (
        "Transport against the ELBO, like for like",
        "Each objective trains the same Pyro program with the same backward map, start and time.",
    ),
    "ladder": (
        "Which repairs does the paper's recipe need?",
        "Each row adds one repair to the row above it, from the recipe as released to otp_amortised.",
    ),
    "transport": (
        "What does the transport term add?",
        "The repaired algorithm is run with the term that ties its hidden values to the model (η > 0), and without it.",
    ),
    "presence": (
        "Why does the paper's method lead on BBC News?",
        "Three suspects are tested: its binarised corpus, its transport term, and a background topic.",
    ),
    "ablation": ("What makes our default method work?", "Each part of otp is removed in turn."),
    "uneven": ("Topics of unequal size", "Table 1's test is repeated with topics of which some are rare."),
    "earthquakes": (
        "A real series of counts",
        "Table 3's test is repeated on the yearly numbers of large earthquakes.",
    ),
    "networks": ("Graphs beyond the paper's", "Each method fits graphs with hidden nodes, and is scored on new rows."),
    "curved": ("Graphs with nonlinear mechanisms", "Our fits are compared with likelihood methods in Pyro."),
    "simulators": ("Simulators with no likelihood", "Our fits are compared with those of pyABC and sbi."),
    "settings": (
        "Simulators that give one run, a design or a series",
        "The same comparison is made where the data are not independent repeats.",
    ),
    "unseen": ("The defaults on random problems", "These problems had no part in choosing the defaults."),
    "classics": ("Classic data sets", "Our maximum likelihoods are compared with the known ones."),
    "bench": ("Quality and speed against other libraries", "Each comparison runs every side on the same machine."),
}
