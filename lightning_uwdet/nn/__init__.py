"""Networks, blocks and losses, in plain PyTorch."""
