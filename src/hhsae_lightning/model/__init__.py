"""The network, its loss and its training. Tensors only; needs just torch and lightning."""
