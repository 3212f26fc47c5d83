"""Fine-tuning an encoder towards given embeddings, with an EWC penalty. See `finetune`."""
