"""The two networks: a tensor of any spatial size in, logits of that size out."""
