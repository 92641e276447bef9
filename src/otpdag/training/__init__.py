"""The LightningModule that minimises the objective, and the loop around every method."""
