"""The words that mark a missing cell, in lower case. A node may still declare one as a category."""

MISSING_WORDS = frozenset(
    {
        "",
        "na",
        "n/a",
        "nan",
        "null",
        "?",
        "<na>",
        "nat",
        "#n/a",
        "#nv",
        "#div/0!",
        "#value!",
        "#num!",
        "#null!",
        "#ref!",
    }
)
