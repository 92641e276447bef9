# Prints, and needs no account. Run records are written whatever the logger.
name: console
