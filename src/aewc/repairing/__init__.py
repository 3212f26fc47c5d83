"""The `repair` verb: unlearn what a scan found, and keep the honest fine-tuning."""
