"""The methods that transport is compared with, each a LightningModule."""
