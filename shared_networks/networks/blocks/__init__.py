"""The papers' building blocks, one idea per file. Every block can be compiled by TorchScript."""
